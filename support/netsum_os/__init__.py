"""What several packages ask of Linux: whole files, a caller's user, and live connections.

Only the standard library is used: the package's build runs this too.
"""
