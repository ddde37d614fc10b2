"""The worker: finding due jobs, claiming them and running them."""
