"""The bounded, durable loop between a model and its tools."""
