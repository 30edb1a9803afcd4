"""Jobs come and go, and die, on a fabric that misbehaves. docs/faults.md has the method."""
