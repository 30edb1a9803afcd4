"""Who may call the controller: addresses, TLS, tokens, users, and the check of each call."""
