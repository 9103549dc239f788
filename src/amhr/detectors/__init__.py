"""Detector adapters, the zoo and training."""
