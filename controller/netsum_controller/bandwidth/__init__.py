"""Divides hosts' links between teams, by capping their groups' windows."""
