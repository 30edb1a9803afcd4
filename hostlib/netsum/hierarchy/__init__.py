"""A group on several hosts: each host's ranks meet in shared memory, and enter the switch as one.

docs/training.md is the guide. joining.py finds who shares a host. reductions.py, quarter.py and
moves.py cut a call into pieces, and stages.py takes each piece up to the host's leader, across the
network by uplink.py, and down again. delivery.py says where a sum goes. session.py orders the
calls. failures.py spreads a failure, which watchdog.py looks for between calls.
"""
