"""The inspection log. No torch."""
