"""Choose a plan."""
