"""The exponential families of `bregma.families`."""
