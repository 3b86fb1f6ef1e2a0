"""The exact transition-path ensemble and the rate."""
