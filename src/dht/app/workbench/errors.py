"""Refusals that have an HTTP status of their own."""

from dht.core.errors import DHTError


class NotFoundError(DHTError):
    """No such image, model or job."""


class ConflictError(DHTError):
    """Things are no longer as the page showed them, or are not yet ready for this."""


class BadInputError(DHTError):
    """What was typed or drawn cannot be used."""
