"""From names and settings to a trained classifier."""
