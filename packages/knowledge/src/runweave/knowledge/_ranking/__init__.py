"""Ranking by words and by vectors, and fusing the rankings. Every search goes through it."""
