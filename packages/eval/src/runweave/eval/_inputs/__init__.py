"""Cases, calls and trajectories; file access and argument checks."""
