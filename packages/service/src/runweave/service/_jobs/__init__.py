"""What the store knows of jobs: their streams, the index of their states, and listings."""
