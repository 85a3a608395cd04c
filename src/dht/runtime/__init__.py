"""A trained model: its file, the engines that run it, and its decisions. No torch."""
