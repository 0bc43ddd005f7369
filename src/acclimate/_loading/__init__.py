"""The public `Model`, and the ways to get one without training."""
