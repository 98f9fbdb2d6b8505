"""SPRMamba in PyTorch: the model, its checkpoints and its training."""
