"""Trains, predicts, exports and serves where `make test-lowest` put the oldest dependencies.

It uses the command line and no test tool, since those would pull in newer releases.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from importlib.metadata import requires, version
from importlib.util import find_spec
from pathlib import Path

import timm
import torch
from packaging.requirements import Requirement
from packaging.version import Version
from transformers import Dinov2Config, Dinov2Model

from dht.data.synthetic import write_surfaces

DHT = [sys.executable, "-m", "dht"]
EXTRAS = ("backbones", "modbus", "pretrain")
HAS_OPENVINO = find_spec("openvino") is not None


def dht(line: str) -> str:
    print("dht", line, flush=True)
    return subprocess.check_output([*DHT, *line.split()], text=True, timeout=600)


def check_versions() -> None:
    """A minimum that other packages rule out would never be tried."""
    for needed in map(Requirement, requires("dht-vision")):
        if not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in EXTRAS):
            (least,) = (Version(each.version) for each in needed.specifier if each.operator == ">=")
            found = Version(version(needed.name))
            assert found.release[: len(least.release)] == least.release, f"{needed} gave {found}"


def check_engines() -> None:
    for engine in ("onnxruntime", "openvino") if HAS_OPENVINO else ("onnxruntime",):
        lines = dht(f"predict model.dht images/test --json --engine {engine}").splitlines()
        results = [json.loads(line) for line in lines]
        right = sum(each["label"] == Path(each["image"]).parent.name for each in results)
        assert len(results) == 20 and right >= 18, f"{engine}: {right} of {len(results)} right"


def check_service() -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    image = Path("images/test/pit/pit_000.png")
    command = [*DHT, "serve", "model.dht", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in service.stderr)
            address = next(filter(None, addresses))[0]
            request = urllib.request.Request(
                f"{address}/v1/predict", image.read_bytes(), {"Content-Type": "image/png"}
            )
            assert json.load(direct.open(request, timeout=60))["label"] == "pit"
            for route in ("/", "/readyz", "/metrics", "/openapi.json"):
                assert direct.open(address + route, timeout=60).read()
        finally:
            service.terminate()


def check_station() -> None:
    Path("station.toml").write_text("[products.plate]\nmodel = 'model.dht'\n")
    outcome = json.loads(dht("simulate station.toml images/test --parts 2 --cycle-ms 3000 --json"))
    assert outcome["parts"] == 2 and outcome["keeps_up"]


def check_extras() -> None:
    """With random weights, so that nothing is downloaded."""
    config = Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, image_size=56)
    Dinov2Model(config).save_pretrained("teacher")
    dht("pretrain --out ours.safetensors --teacher teacher --size 64 --batch 4 --steps 2")
    assert timm.create_model("resnet18").forward_intermediates(torch.zeros(1, 3, 64, 64))


def main() -> None:
    check_versions()
    write_surfaces(Path("images/train"), 20, seed=0)
    write_surfaces(Path("images/test"), 5, seed=1)
    dht("train images --out model.dht --size 160")
    check_engines()
    for suffix in ("onnx", "xml") if HAS_OPENVINO else ("onnx",):
        dht(f"export model.dht --out graph.{suffix} --samples images/test")
    check_service()
    check_station()
    check_extras()
    print("The oldest dependencies work.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["DHT_CACHE"] = str(Path(folder, "cache"))
        main()
