"""The loop: takes turns, runs tool calls and delegates through routes."""
