"""An engine that is written with Scapy, to read and to change."""
