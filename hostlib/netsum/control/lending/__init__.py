"""The switch that a worker's host lends its job, which runs in a process of its own, the lender.

client.py runs in the ranks, and finds or starts the lender. process.py is its program.
"""
