"""Layer 2: computes on a settled ensemble, on CPUs or GPUs, whole or in blocks."""
