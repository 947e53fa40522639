"""Layer 3: measures, divergences, thresholds and metrics. Most are one call to a back end."""
