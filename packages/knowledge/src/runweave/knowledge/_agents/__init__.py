"""What agents use: the search tool, checked citations and memory."""
