"""Finding the stored record of each call that a resumed program makes."""
