"""netsum testbed --scenario: a simulator's scenario, run for real."""
