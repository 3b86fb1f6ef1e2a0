"""Refining a rate to a better potential: refit the force field to it, sample again, and reweight."""
