"""The log of steps, the state built from it, and how both are stored."""
