"""Reading live feeds."""
