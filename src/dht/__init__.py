"""Classify surface defects with DHT."""
