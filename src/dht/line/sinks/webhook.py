"""Posts each result to a URL."""

import base64
import http.client
import urllib.parse
import urllib.request

from dht.core.errors import DHTError
from dht.line.sinks import Delivery

TIMEOUT = 10  # seconds


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and the result would count as delivered."""

    def redirect_request(self, *_: object) -> None:  # type: ignore[override]
        return None


def is_web_address(url: str) -> bool:
    try:
        parts = urllib.parse.urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:
        return False


class Webhook:
    name, in_order, takes_all = "webhook", True, True

    def __init__(self, url: str) -> None:
        if not is_web_address(url):
            raise DHTError("--webhook must start with http:// or https://, and then name a host.")
        parts, self._opener = urllib.parse.urlsplit(url), urllib.request.build_opener(_NoRedirects)
        self.url = url
        if parts.username is not None:  # urllib would look the login up, as part of the host's name
            self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
            login = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            self._opener.addheaders += [
                ("Authorization", f"Basic {base64.b64encode(login).decode()}")
            ]

    def send(self, delivery: Delivery) -> None:
        inspection = delivery.inspection
        headers = {"Content-Type": "application/json", "Idempotency-Key": inspection.key}
        request = urllib.request.Request(self.url, delivery.body().encode(), headers)
        try:
            self._opener.open(request, timeout=TIMEOUT).close()
        except http.client.HTTPException as error:
            raise DHTError(f"no HTTP answer: {type(error).__name__}") from error
