"""The collectives: each call is checked, agreed on by the ranks, and cut into runs of chunks."""
