"""Durable sequences, conditions, parallel nodes and races."""
