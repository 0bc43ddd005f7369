"""A deployment: the model in service, and the candidate that may take its place."""
