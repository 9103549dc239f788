"""A plan, and the modules that carry it out."""
