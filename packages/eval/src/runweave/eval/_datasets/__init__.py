"""Datasets, and the forms of their files."""
