"""`make bench`: measures netsum beside its peers, and judges it against the speed targets."""
