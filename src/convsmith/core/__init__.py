"""Errors, schemas, files and the console. Nothing here imports another part of convsmith."""
