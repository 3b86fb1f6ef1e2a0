"""The verdict in words, and the HTML report."""
