"""A Spin model of the protocol. model/README.md describes it."""
