"""Starting a job's workers, and seeing them to their end."""
