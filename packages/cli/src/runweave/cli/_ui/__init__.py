"""The pages of the local viewer, which `runweave ui` serves."""
