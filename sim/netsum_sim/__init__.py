"""The simulator: the real engine, P4 and controller in simulated time."""
