"""Numerical methods, each written once. They know nothing of ensembles, families or beliefs."""
