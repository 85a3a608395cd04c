"""Metrics, and reports in text and HTML. No torch."""
