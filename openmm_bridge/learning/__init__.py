"""The trainer, rollouts, networks and weights. Nothing here knows of molecules."""
