"""The array boundary: any input becomes one description, and results return to its library."""
