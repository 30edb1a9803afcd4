"""Calls to the controller: a worker's lease, and the operator's client."""
