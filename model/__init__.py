"""A Spin model of the protocol. docs/verification.md describes it."""
