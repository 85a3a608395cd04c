"""The HTTP API and its pages. No torch."""
