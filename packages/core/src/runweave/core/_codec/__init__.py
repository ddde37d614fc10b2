"""Converts typed Python values to stored JSON and back."""
