"""How a process group finds its job and its fabric, joins them, and leaves."""
