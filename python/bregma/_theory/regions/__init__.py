"""Confidence regions."""
