"""The netsum command and the launcher."""
