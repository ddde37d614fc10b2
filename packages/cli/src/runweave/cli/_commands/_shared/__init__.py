"""Flags and helpers that several commands use."""
