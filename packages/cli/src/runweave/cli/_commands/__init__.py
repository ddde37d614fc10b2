"""The commands: flags in, printing out. A new one is a file here and a line in `_main.py`."""
