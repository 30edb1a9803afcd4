"""The switch's memory: a policy's allocation becomes pages, and faulty slots are retired."""
