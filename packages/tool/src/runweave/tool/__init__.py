"""Typed Python functions as capabilities."""
