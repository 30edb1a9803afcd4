"""The controller's records as text, tables and a live screen."""
