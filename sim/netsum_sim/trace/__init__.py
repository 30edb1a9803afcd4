"""Jobs from a cluster's trace: its file, a window of it, and their places on the hosts."""
