"""What a run leaves in a store, and the ways to read, check and copy it."""
