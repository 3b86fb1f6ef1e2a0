"""Running a job's stages into a folder."""
