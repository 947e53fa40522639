"""Distributions of any origin behind one interface, `Belief`."""
