"""Building blocks in plain PyTorch."""
