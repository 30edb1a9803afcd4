"""The switch's memory: a policy's allocation becomes pages, and stale slots are freed."""
