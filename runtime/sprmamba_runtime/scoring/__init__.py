"""Scoring predictions against the truth: `sprm-eval`."""
