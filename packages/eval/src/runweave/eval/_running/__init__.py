"""Running trials against a target."""
