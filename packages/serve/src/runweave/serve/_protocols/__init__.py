"""A conversation's events in other people's protocols. None of them keeps any state."""
