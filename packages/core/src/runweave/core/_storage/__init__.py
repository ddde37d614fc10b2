"""The store protocol and its helpers. Nothing here knows what a run is."""
