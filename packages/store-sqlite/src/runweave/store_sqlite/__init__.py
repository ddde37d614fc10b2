"""The default durable store, in one SQLite file."""
