"""Datasets, file access and argument checks."""
