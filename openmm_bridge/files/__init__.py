"""A run's files: the folder, its trajectories, and exports to other tools."""
