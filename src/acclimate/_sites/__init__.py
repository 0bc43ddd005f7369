"""A model's sites: matching images to one, replaying the others, and what is lost at each."""
