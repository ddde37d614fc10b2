"""What a run may do and spend, and for how long."""
