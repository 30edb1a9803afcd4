"""The state that outlives a controller, and what a new one takes from it."""
