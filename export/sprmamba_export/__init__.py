"""Export a SPRMamba checkpoint as a bundle, and prove that it gives the same answers."""
