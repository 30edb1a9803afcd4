"""What tests expect of the installed PyTorch, without importing it."""

from importlib.metadata import version
from importlib.util import find_spec

OLDEST = bool(find_spec("torch")) and version("torch").startswith("2.5.")
GLOO_CASES = 290 if OLDEST else 300
"""Gloo supports more than this many of the calls, types and ops that the backend's tests try."""
