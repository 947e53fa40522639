"""Logits in files: formats, streaming in bounded memory, outputs, resuming and clusters."""

from .scoring import score_files

__all__ = ["score_files"]
