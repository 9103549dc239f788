"""Parse options, show progress, print results."""
