"""Measures the simulator, and writes the figures of docs/simulator.md."""
