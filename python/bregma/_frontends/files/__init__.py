"""Logits in files: formats, streaming in bounded memory, outputs, resuming and clusters."""
