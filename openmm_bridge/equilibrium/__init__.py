"""Equilibrium sampling: inside a state, and flattened across the barrier."""
