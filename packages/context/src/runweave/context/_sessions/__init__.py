"""Sessions and branches: contexts that are kept in a store."""
