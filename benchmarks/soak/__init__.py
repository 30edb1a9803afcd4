"""Jobs come and go, and die, on a fabric that misbehaves. See benchmarks/README.md."""
