"""The pool of switches over which a group's chunks are striped."""
