"""The functions of `bregma.torch`."""
