"""Number formats, faults and how they are drawn."""
