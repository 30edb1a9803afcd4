"""The switches as the controller sees them: their tables and counters, over P4Runtime."""
