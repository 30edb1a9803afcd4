"""Who may call the controller: addresses, TLS, tokens, and the gate that checks them."""
