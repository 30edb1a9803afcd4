"""Tensors as words that the switch can add, and back. docs/numbers.md has the formats."""
