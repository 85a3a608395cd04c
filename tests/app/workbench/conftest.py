import threading
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
from helpers import until

from dht.app.server import Server, listen, url_of
from dht.app.workbench import jobs
from dht.app.workbench.routes import create_workbench_app
from dht.app.workbench.workbench import opened


@pytest.fixture(autouse=True)
def _no_waiting_for_other_tests(monkeypatch):
    monkeypatch.setattr(jobs, "NICENESS", 1)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path.resolve() / "parts").mkdir()
    return path


class App(SimpleNamespace):
    def get(self, route, **params):
        answer = self.client.get(route, params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def send(self, route, method="POST", **body):
        return self.client.request(method, route, json={"by": "Kim", **body})

    def post(self, route, method="POST", **body):
        answer = self.send(route, method, **body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def tiles(self):
        """By name, as the views of unlabelled and of labelled images show them."""
        groups = [g for v in ("likeness", "labelled") for g in self.get("groups", view=v, each=999)]
        return {tile["name"]: tile for group in groups for tile in group["images"]}

    def labels(self):
        return {name: tile["label"] for name, tile in self.tiles().items()}

    def label(self, label, *names):
        tiles = self.tiles()
        return self.post("labels", label=label, images=[tiles[name]["id"] for name in names])

    def draw(self, name, *shapes):
        return self.post(f"images/{self.tiles()[name]['id']}/shapes", "PUT", shapes=shapes)

    def turn(self, way):
        return self.post(f"labels/{way}", step=self.get("labels")[way]["id"])


@pytest.fixture
def start(folder):
    """Opens the folder on loopback, as `dht app` does, but starts no job."""
    with ExitStack() as everything:

        def start(folder=folder, token=None, **options):
            stack, stop = everything.enter_context(ExitStack()), threading.Event()
            bench = stack.enter_context(opened(folder, engine="onnxruntime", **options))
            listener = stack.enter_context(listen("127.0.0.1", 0, token))
            server = Server(create_workbench_app(bench, token), listener)
            (thread := threading.Thread(target=server.run, args=[stop])).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            until(lambda: server.started)
            url = url_of("127.0.0.1", listener)
            client = httpx.Client(
                base_url=f"{url}v1/workbench/", timeout=120, trust_env=False, verify=False
            )
            stack.enter_context(client)
            return App(bench=bench, url=url, client=client, stop=stack.close, api=server.config.app)

        yield start
