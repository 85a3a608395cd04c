"""`dht app`: from a folder of images to a model on the line."""
