"""Layer 1: settles what a caller's arrays mean, and hands results back in the caller's library."""
