"""Conversations: a log of events for each, and one job for each reply."""
