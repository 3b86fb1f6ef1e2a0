"""Collective variables, their soft directions, and states."""
