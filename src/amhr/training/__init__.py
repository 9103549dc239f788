"""Training images and training steps."""
