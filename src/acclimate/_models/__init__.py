"""The classifier, its backbones, and the ways in and out of a model folder."""
