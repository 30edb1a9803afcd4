"""What a loss bound and layer priorities gain, and what they cost."""
