"""Ranks on one host are summed in shared memory, and enter the switch as one.

docs/training.md is the guide. hosts.py finds who shares a host, and bootstrap.py connects them.
Each rank's engine.py codes pieces into shared_memory.py and announces them on its channel.py. The
leader's aggregator.py sums them.
"""
