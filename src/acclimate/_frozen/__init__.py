"""The pretrained networks that are never trained, and what is worked out from their features."""
