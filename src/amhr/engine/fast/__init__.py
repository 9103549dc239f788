"""The fast engine: only what a fault changes is computed again."""
