"""The pictures of `bregma.plot`."""
