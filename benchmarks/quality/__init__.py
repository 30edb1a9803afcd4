"""The accuracy that training reaches with quarter precision and with its peers, and how soon."""
