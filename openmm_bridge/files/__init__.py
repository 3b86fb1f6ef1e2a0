"""Run folders, trajectories, exports and the report."""
