import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest
from helpers import until

from dht.line import service
from dht.line.slot import Slot
from dht.store.log import Log


@pytest.fixture
def log(tmp_path):
    with closing(Log(tmp_path / "log.sqlite", sample=0)) as log:
        yield log


@pytest.fixture
def serve(model, log, tmp_path):
    """Starts the service on loopback, with a model file of its own."""
    with ExitStack() as stack:

        def serve(golden=None, **options):
            model.save(path := tmp_path / "served.dht")
            slot, listener = Slot(path, log, golden), service.listen("127.0.0.1", 0, None)
            server = service.server(service.create_app(slot, log, **options))
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            until(lambda: server.started)
            port = listener.getsockname()[1]
            url = f"http://127.0.0.1:{port}"
            client = stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
            return SimpleNamespace(url=url, port=port, client=client, slot=slot, path=path)

        yield serve
