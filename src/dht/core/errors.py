"""The errors that a user can mend."""


class DHTError(Exception):
    """A mistake in the input. The message is one line: the file, the cause and the remedy."""


class ImageError(DHTError):
    """An image that cannot be read, or that a model must not score."""
