"""Measuring a bundle on this machine: `sprm-bench`."""
