"""Writes to the log: patches, planned changes, conflicts, history and merges."""
