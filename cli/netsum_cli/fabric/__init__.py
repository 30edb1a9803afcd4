"""Starting and finding fabrics: a switch and its controller, on loopback or on a testbed."""
