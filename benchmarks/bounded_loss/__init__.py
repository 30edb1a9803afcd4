"""What a loss bound and the other mechanisms for gradients gain, and what they cost."""
