"""The conversation: its messages, and how they are stored and read back."""
