"""Sampled simulation: long jobs advance at the paces that short packet-level runs measure."""
