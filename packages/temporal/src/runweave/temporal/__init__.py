"""Dispatch of runs to Temporal workers."""
