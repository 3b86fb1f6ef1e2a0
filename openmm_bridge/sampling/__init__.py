"""Controlled paths, their weights, and the exact ensemble with its rate."""
