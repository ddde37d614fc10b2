"""Sources, agents as reactors, verification and patterns."""
