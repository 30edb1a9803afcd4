"""The wire format as Scapy layers."""
