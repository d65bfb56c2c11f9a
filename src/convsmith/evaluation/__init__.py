"""Scoring a network: the loop over a split, its metrics, and the errors by class."""
