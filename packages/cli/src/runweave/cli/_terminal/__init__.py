"""Printing and prompting: text, tables, errors, progress and inbox items."""
