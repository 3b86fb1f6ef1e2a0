"""A job proposed from two structures alone."""
