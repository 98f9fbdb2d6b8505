"""Small things that every other folder uses."""
