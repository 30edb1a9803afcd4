"""The engines, which carry runs of chunks to the switch and bring back their sums."""
