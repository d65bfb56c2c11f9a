"""Readers of what earlier releases stored. They turn it into today's terms as it loads."""
