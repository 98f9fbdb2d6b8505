"""From labelled cases to a checkpoint: `sprm-train`."""
