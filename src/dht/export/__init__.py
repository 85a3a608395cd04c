"""A model as one standalone graph. No torch."""
