"""One file for each group of routes. `table.py` lists them."""
