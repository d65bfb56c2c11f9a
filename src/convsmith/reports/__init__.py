"""Experiments, and tables and figures of their results."""
