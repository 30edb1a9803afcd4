"""A pool of switches on ordinary hosts, which share one bridge."""
