"""The exit monitor: a child process that tells a rank's peers when the rank's process has ended.

client.py runs in the rank and starts it, and process.py is its program.
"""
