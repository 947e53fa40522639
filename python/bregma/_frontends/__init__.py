"""Layer 5: files, the command, plots, scikit-learn and PyTorch."""
