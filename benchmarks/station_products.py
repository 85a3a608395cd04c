"""The memory of a station with ten products, and the time that a change of product takes.

python -m benchmarks.station_products [MODEL...] [--rounds 30] [--publish]

First, ten products with the first model's input size, each with a head of its own. Then the models
as given. By default they are ten of different input sizes, from benchmarks.accuracy and
benchmarks.anomalies. Each is shown noise of its training images' size.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from benchmarks import jobs
from benchmarks import station_rig as rig
from dht.runtime.model_file import BACKBONE, HEAD, ModelFile

MODELS = (
    "dagm1.fast bottle-good.dht bsdata.fast dagm1-good.dht elpv.fast ksdd-good.dht neu.fast "
    "screw-good.dht tile.fast transistor-good.dht"
).split()


def with_its_own_head(path, copy):
    file = ModelFile.read(path)
    head = onnx.load_model_from_string(file.members[HEAD])
    head.doc_string = copy.name
    ModelFile(file.members | {HEAD: head.SerializeToString()}).write(copy)
    return copy


def write_station(work, models, port):
    """Products with images of one kind share a camera."""
    text, cameras = f"[plc]\nprotocol = 'modbus'\nport = {port}\ndeadline_ms = 5000\n", set()
    for number, path in enumerate(models, 1):
        manifest = ModelFile.read(path).manifest
        shape = manifest.sizes.height[0], manifest.sizes.width[0], manifest.preprocessing.channels
        if (camera := "x".join(map(str, shape))) not in cameras:
            cameras.add(camera)
            (work / camera).mkdir(exist_ok=True)
            noise = np.random.default_rng(0).integers(100, 140, shape, np.uint8)
            Image.fromarray(noise.squeeze()).save(work / camera / "noise.bmp")
            text += f"[cameras.{camera}]\ndriver = 'folder'\ndevice = '{camera}'\n"
        text += f"[products.p{number}]\nnumber = {number}\nmodel = '{path}'\nviews = ['{camera}']\n"
    (work / "station.toml").write_text(text)
    return work / "station.toml"


def measure(work, models, rounds):
    """MB, and the seconds of each product's first part after a change and of its second."""
    port, count = rig.free_port(), len(models)
    with rig.station(write_station(work, models, port), port) as (run, plc):
        parts = rig.paced(2 * count * rounds, 10)
        results = [plc.inspect(part, (part - 1) // 2 % count + 1) for part in parts]
        assert all(each.decision != "error" for each in results)
        return rig.megabytes(run), np.reshape(
            [each.seconds for each in results], (rounds, count, 2)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=30, help="through all the products")
    parser.add_argument("--publish", action="store_true", help="write the table into the docs")
    options = parser.parse_args()
    given = [path.resolve() for path in options.models or (jobs.RUNS / f"{n}.dht" for n in MODELS)]
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        alike = [with_its_own_head(given[0], work / f"{at}.dht") for at in range(10)]
        for models in (alike, given):  # so that each measured start finds the cache filled
            measure(work, models, 1)
        one, _ = measure(work, given[:1], options.rounds)
        found = [("One product", f"{one} MB")]
        for models in (alike, given):
            memory, seconds = measure(work, models, options.rounds)
            backbones = len({ModelFile.read(path).digests[BACKBONE] for path in models})
            changed, again = 1000 * np.median(seconds, 0).mean(0)
            found.append(
                (
                    f"{len(models)} products, {backbones} input size{'s' * (backbones > 1)}",
                    f"{memory} MB, {memory / one:.2f} times one. A part takes {changed:.1f} ms "
                    f"after a change of product, and {again:.1f} ms otherwise",
                )
            )
    rig.publish(options, "products", found)


if __name__ == "__main__":
    main()
