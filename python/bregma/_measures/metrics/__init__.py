"""The metrics of `bregma.metrics`."""
