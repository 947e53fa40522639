"""The classifier of `bregma.sklearn`."""
