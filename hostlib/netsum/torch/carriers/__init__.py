"""What carries the calls that a Group has no method for."""
