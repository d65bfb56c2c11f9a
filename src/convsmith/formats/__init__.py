"""Readers of what earlier releases stored. They turn it into today's terms as it loads."""

FORMAT_VERSION = 3  # of configs, checkpoints and results
