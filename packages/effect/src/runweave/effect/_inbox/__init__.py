"""What waits for a person: asking, listing, answering and settling."""
