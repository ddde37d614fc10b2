"""What all routes share: their declaration, reading a request, limits, and OpenAPI."""
