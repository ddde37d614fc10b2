"""Makes one stored model call and charges it to the run's budget."""
