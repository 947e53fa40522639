"""Layer 4: any convex function, family, score or belief, on NumPy and SciPy."""
