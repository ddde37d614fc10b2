"""Where an index is kept: SQLite or PostgreSQL, behind one protocol."""
