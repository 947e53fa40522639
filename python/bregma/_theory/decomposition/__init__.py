"""The bias-variance decomposition, after Gruber and Buettner."""
