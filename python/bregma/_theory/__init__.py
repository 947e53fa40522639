"""Layer 4: any convex function, family, scoring rule or belief, on NumPy and SciPy."""
