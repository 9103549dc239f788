"""Run many trials; store and resume them."""
