"""One rank's life in a group: joining, the order of its calls, their deadlines, and leaving.

A call goes from sequencer.py to runner.py, and on to the engine that transport.py chose.
session.py builds these parts and ends them.
"""
