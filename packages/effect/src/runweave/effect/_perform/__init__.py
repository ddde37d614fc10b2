"""Performing an effect: approval, the write-ahead entry, the attempt and its result."""
