"""Helpers that know nothing of ensembles. Every layer may use them."""
