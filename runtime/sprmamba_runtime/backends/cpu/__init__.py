"""The back ends that run on the host."""
