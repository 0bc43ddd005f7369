"""A model's sites: matching images to one, replaying the others, and what is lost at each.

A *space* names the network whose features are stored. The types themselves are in `_models/sites.py`.
"""
