"""From files to passages: finding them, reading each format, and cutting the text."""
