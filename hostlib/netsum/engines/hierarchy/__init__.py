"""Ranks on one host are summed in shared memory, and enter the switch as one.

docs/hierarchy.md is the guide. hosts.py finds who shares a host, and meeting.py connects them.
Each rank's engine.py codes pieces into memory.py, and the leader's hub.py sums them.
"""
