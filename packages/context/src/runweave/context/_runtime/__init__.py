"""Running reactors: plan a generation, call its producers, commit, repeat."""
