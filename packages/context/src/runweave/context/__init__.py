"""Versioned artifacts that know their sources and recompute themselves."""
