"""The fused temporal step: its kernel source, its weight layout and its loaders."""
