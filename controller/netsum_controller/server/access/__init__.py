"""Who may call the controller: addresses, TLS, tokens, users, and the gate that checks them."""
