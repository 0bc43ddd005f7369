"""Choosing an adapted model without labels."""
