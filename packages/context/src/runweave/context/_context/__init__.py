"""`Context` and `Artifact`: what users read and write, and reports on it."""
