"""The runweave command and the local viewer."""
