"""The wire format as Scapy layers, and an engine written with them, to read and to change."""
