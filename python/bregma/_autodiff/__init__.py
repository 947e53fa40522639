"""The losses as operators of PyTorch and JAX, which can be differentiated and compiled."""
