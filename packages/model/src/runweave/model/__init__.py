"""Messages, streams, the model protocol and the router."""
