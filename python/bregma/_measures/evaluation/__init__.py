"""Measures side by side: how well each finds mistakes and shifted data."""
