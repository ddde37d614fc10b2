"""From a stored run to a case."""
