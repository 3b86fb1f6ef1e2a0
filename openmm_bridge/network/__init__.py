"""Slow motions, the kinetic network of their wells, and two-state answers that stand on it."""
