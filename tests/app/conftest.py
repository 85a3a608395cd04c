import threading
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from helpers import until
from station import inspector, log, product  # noqa: F401

from dht.app.server import Server, listen
from dht.app.service import create_app


@pytest.fixture
def serve(inspector):  # noqa: F811
    """Starts the service on loopback."""
    with ExitStack() as everything:

        def serve(inspector=inspector, port=0, **options):
            stack, stop = everything.enter_context(ExitStack()), threading.Event()
            listener = stack.enter_context(listen("127.0.0.1", port, None))
            server = Server(create_app(inspector, **options), listener)
            stack.enter_context(inspector.running())
            (thread := threading.Thread(target=server.run, args=[stop])).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            until(lambda: server.started)
            port = listener.getsockname()[1]
            url = f"http://127.0.0.1:{port}"
            client = httpx.Client(base_url=url, timeout=60, trust_env=False)
            stack.enter_context(client)
            return SimpleNamespace(url=url, port=port, client=client, stop=stack.close)

        yield serve
