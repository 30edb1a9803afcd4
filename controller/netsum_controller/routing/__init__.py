"""The network: where workers are, which trunks work, and where each chunk meets its peers."""
