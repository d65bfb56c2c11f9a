"""The command's callbacks, with one job each."""
