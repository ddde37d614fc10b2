"""The commands: flags in, printing out. Each has a line in the table in `_main.py`."""
