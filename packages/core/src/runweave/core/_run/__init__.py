"""A run while it is running."""
