"""Datasets, scorers and quality gates."""
