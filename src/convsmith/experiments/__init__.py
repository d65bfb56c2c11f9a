"""Sweeps, their jobs, and reports of their results."""
