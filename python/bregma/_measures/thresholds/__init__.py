"""Exact quantiles, and thresholds that flag uncertain instances."""
