"""Packs: resized images in a few large files."""
