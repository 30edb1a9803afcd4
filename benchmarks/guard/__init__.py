"""The guard's fault campaign, its false alarms and its cost. See benchmarks/README.md."""
