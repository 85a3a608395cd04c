"""Posts each result to a URL, in order, and again until it is taken."""

import http.client
import logging
import threading
import urllib.request

from dht.core.errors import DHTError
from dht.line.ledger import Ledger

logger = logging.getLogger("dht")
LONGEST_PAUSE = 30  # seconds


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET, and the result would count as delivered."""

    def redirect_request(self, *_: object) -> None:  # type: ignore[override]
        return None


def deliver(ledger: Ledger, url: str, stop: threading.Event) -> None:
    opener, pause = urllib.request.build_opener(_NoRedirects), 0.05
    while not stop.wait(pause):
        try:
            for row in ledger.unsent():
                headers = {"Content-Type": "application/json", "Idempotency-Key": str(row["id"])}
                opener.open(
                    urllib.request.Request(url, row["result"].encode(), headers), timeout=10
                ).close()
                ledger.mark_sent(row["id"])
            pause = 0.05
        except (OSError, ValueError, http.client.HTTPException, DHTError) as error:
            pause = min(LONGEST_PAUSE, max(0.5, 2 * pause))
            logger.warning("The webhook failed (%s); trying again in %g s.", error, pause)
