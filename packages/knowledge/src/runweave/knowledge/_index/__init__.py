"""`Index`: syncing a folder and searching it, alone or as effects of a run."""
