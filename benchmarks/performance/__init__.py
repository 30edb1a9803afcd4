"""`make bench`: measures the targets of docs/performance.md, and rewrites its tables and plots."""
