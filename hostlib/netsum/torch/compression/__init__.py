"""Gradients in quarter precision. docs/training.md is the guide."""
