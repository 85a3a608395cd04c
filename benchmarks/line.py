"""The service under load on loopback, the hot folder, and an export under a bare client.

python -m benchmarks.line [REQUESTS]     # needs the `neu` run of benchmarks.accuracy
"""

import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import dht
from benchmarks import jobs, suite
from benchmarks.commands import linked
from benchmarks.timing import DHT, command
from dht.runtime.engines import onnxruntime

MODEL = jobs.RUNS / "neu.fast.dht"


class Client:
    """Bare HTTP, since the clients share the cores with the service."""

    async def open(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def post(self, body, kind="image/bmp"):
        head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await asyncio.wait_for(self.reader.readuntil(b"\r\n\r\n"), 60)
        length = int(re.search(rb"content-length: (\d+)", head)[1])
        return int(head[9:12]), json.loads(await self.reader.readexactly(length))


async def load(port, images, numbers, answers, malformed=False):
    async def client():
        connection = await Client().open(port)
        for number in numbers:
            body, kind = images[number % len(images)], "image/bmp"
            if malformed and number % 20 == 0:
                bad = (
                    (body[:999], kind),
                    (b"", kind),
                    (body[:999], "multipart/form-data; boundary=x"),
                )
                body, kind = bad[number % 3]
            status, answer = await connection.post(body, kind)
            answers[status, answer.get("model")] += 1

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(16)))
    return time.perf_counter() - start


async def one_client(port, images):
    model, client, ours, served = dht.load(MODEL), await Client().open(port), [], []
    for turn in range(400):  # in turns of 50
        start, image = time.perf_counter(), images[turn]
        if turn // 50 % 2:
            await client.post(image)
            served.append(time.perf_counter() - start)
        else:
            model.predict([image])
            ours.append(time.perf_counter() - start)
    return 1000 * np.median(ours), 1000 * np.median(served)


def resident(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        // 1024
    )


async def service(work, paths, requests):
    images, folder = [path.read_bytes() for path in paths], linked(work / "images", paths, 2000)
    offline = 1999 / (
        command("predict", MODEL, folder, "--json")[0] - command("predict", MODEL, paths[0])[0]
    )
    served, log = shutil.copy(MODEL, work / "served.dht"), work / "log.sqlite"
    server = subprocess.Popen(
        [DHT, "serve", served, "--port", "0", "--log", log], stderr=subprocess.PIPE
    )
    try:
        port = int(re.search(rb":(\d+)/", server.stderr.readline())[1])
        ours, over_http = await one_client(port, images)
        yield (
            "One client",
            f"{over_http:.2f} ms, which is {over_http - ours:.2f} ms over the Python API",
        )
        rate = 2000 / await load(port, images, iter(range(2000)), Counter())
        yield (
            "16 clients",
            f"{rate:.0f} images/s, {rate / offline:.0%} of `dht predict`'s {offline:.0f} "
            "(less its start-up)",
        )
        answers, memory = Counter(), []
        for fifth in range(5):
            if fifth == 1:
                dht.load(MODEL).with_limits(max_novelty=1.1).save(served)
            await load(port, images, iter(range(requests // 5)), answers, malformed=True)
            memory.append(resident(server))
    finally:
        server.terminate()
        server.wait()
    statuses = Counter()
    for (status, _), count in answers.items():
        statuses[status] += count
    logged = sqlite3.connect(log).execute("SELECT COUNT(*) FROM inspections").fetchone()[0] - 2200
    yield (
        f"{requests:,} requests, 5% malformed, with a reload",
        f"answers by status: {dict(sorted(statuses.items()))}; "
        f"from {len({m for _, m in answers} - {None})} models; "
        f"{logged:,} logged; MB after each fifth: {memory}",
    )

    out, start = work / "results.jsonl", time.perf_counter()
    watcher = subprocess.Popen(
        [DHT, "watch", MODEL, folder, "--out", out], stderr=subprocess.DEVNULL
    )
    while time.perf_counter() - start < 300 and (
        not out.exists() or out.read_bytes().count(b"\n") < 2000
    ):
        time.sleep(0.25)
    watcher.terminate()
    watcher.wait()
    yield "`dht watch`, 2,000 files waiting", f"{2000 / (time.perf_counter() - start):.0f} images/s"


def bare_client(work, paths):
    command("export", MODEL, "--out", work / "m.onnx", "--samples", paths[0])
    session = onnxruntime().InferenceSession(work / "m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    images = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])[..., None]
    ours, same = [result.label for result in dht.load(MODEL).stream(paths)], []
    for size in (1, 3, 8):
        batches = (
            session.run(["probabilities"], {"image": images[i : i + size]})[0]
            for i in range(0, len(images), size)
        )
        theirs = [classes[index] for batch in batches for index in batch.argmax(1)]
        same.append(f"{sum(map(str.__eq__, ours, theirs))} of {len(ours)} at batch {size}")
    return "The export under ONNX Runtime and Pillow", f"the product's label for {', '.join(same)}"


async def main():
    paths = [sample.path for sample in suite.sides(suite.load("neu"))[1]]
    with tempfile.TemporaryDirectory() as work:
        rows = [row async for row in service(Path(work), paths, int((sys.argv[1:] or [50_000])[0]))]
        rows.append(bare_client(Path(work), paths))
    jobs.publish("deployment.md", "results", jobs.table(["Measure", "Result"], rows))


if __name__ == "__main__":
    asyncio.run(main())
