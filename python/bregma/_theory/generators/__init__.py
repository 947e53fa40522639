"""Bregman divergences and Bregman Information for any convex function."""
