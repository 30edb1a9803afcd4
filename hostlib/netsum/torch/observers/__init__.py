"""What PyTorch's own tools see of the backend's calls."""
