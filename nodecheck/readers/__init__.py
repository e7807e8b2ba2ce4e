"""Pasted text to facts, one file a format."""
