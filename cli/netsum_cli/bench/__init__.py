"""The workers of `netsum bench`: the backends, and the timed, checked runs."""
