"""Timing convsmith against plain and tuned PyTorch."""
