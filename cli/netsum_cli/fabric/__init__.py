"""Starting and finding fabrics: a switch and its controller, with their flags and files."""
