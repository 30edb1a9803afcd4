"""Paths between racks: which trunks work, and where each chunk meets its peers."""
