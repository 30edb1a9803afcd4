"""Who makes the call that is being served, in the words of the log."""

from contextvars import ContextVar

ACTOR = ContextVar("ACTOR", default="")
"""The interceptor sets it for the task that serves each call."""
