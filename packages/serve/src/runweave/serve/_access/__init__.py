"""The account boundary: the only code of this package that touches the service or its store."""
