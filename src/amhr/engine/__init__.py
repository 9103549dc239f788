"""Detections for one image under given faults."""
