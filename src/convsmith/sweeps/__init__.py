"""The jobs of -m and task=sweep: planning them, and running them."""
