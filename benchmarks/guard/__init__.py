"""The guard's fault campaign, its false alarms and its cost. docs/guard.md has the method."""
