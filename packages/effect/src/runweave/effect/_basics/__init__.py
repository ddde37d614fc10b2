"""Requests, records, errors and policies: the types that the other folders share. No I/O."""
