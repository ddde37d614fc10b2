"""The record of an evaluation: its plan, trials and summary, and their storage."""
