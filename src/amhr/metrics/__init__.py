"""Verdicts, mAP and intervals."""
