"""The training loop and what it stands on: the device, the activation cache and passes over images.

Start at component.py, for what a method is, and then loop.py. Nothing here imports a method.
"""
