"""The P4Runtime entities of a loaded program: what a controller reads and writes."""
