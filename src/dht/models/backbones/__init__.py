"""Networks that turn an image into maps of features."""
