"""Scorers: built-in functions, rules and model judges."""
