"""A running station under faults, on Aravis's fake GigE camera, with libmodbus as the PLC.

python -m benchmarks.station_faults [TIMES] [--work DIR] [--publish]

Product 1's model is trained on the fake camera's pictures, and passes them. Product 2's passes
nothing. The PLC sends both at random, also while the station is not ready, and repeats an
unanswered trigger after it has reconnected to a new process, as an I/O scanner would.
"""

import argparse
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import dht
from benchmarks import station_rig as rig

PORT, LIMIT = 5020, 5  # seconds to be ready again
CAMERA = """
[cameras.top]
driver = "aravis"
device = "127.0.0.1"
features = {Width = 128, Height = 128, AcquisitionFrameRate = 100}
"""
REST = f"""
[products.open]
number = 1
model = "live.dht"
[products.shut]
number = 2
model = "shut.dht"
[plc]
protocol = "modbus"
port = {PORT}
deadline_ms = 400
[log]
path = "disk/log.sqlite"
"""


class Line(threading.Thread):
    """The PLC. It notes when each part was triggered, and what it got."""

    def __init__(self):
        super().__init__(daemon=True)
        self.plc, self.parts, self.is_over = rig.Plc(PORT), {}, False
        self.passed = 0.0  # when the last part that passed was triggered
        self.repeats_trigger, self.stale = False, set()

    def run(self):
        unanswered = None
        while not self.is_over:
            try:
                self.plc.connect()
                if unanswered and self.repeats_trigger:
                    self.stale.add(unanswered[0])
                    self.send(*unanswered)
                while not self.is_over:
                    unanswered = len(self.parts) + 1, random.choice([1, 1, 2])
                    self.plc.is_ready()
                    self.send(*unanswered)
                    time.sleep(0.02)
            except OSError:
                time.sleep(0.05)

    def send(self, part, product):
        started = self.parts.setdefault(part, (rig.now(), product, None))[0]
        result = self.plc.inspect(part, product, patience=1)
        self.parts[part] = started, product, result
        if result and result.decision == "pass":
            self.passed = started

    def seconds_until_it_passes(self):
        since = rig.now()
        while self.passed < since:
            if rig.now() - since > 60:
                raise SystemExit("The station did not recover.")
            time.sleep(0.01)
        return self.passed - since


class Rig:
    """Each fault notes a span of time in which no part that is triggered may pass."""

    def __init__(self, work):
        self.work, self.line, self.spans = work, Line(), []
        self.output = (work / "station.txt").open("w")
        self.camera = self.process = None

    def start_camera(self):
        words = ["arv-fake-gv-camera-0.8", "-i", "127.0.0.1"]
        self.camera = subprocess.Popen(words, stdout=self.output, stderr=self.output)

    def start_process(self):
        self.process = subprocess.Popen(
            [*rig.DHT, "run", self.work / "station.toml"], stderr=self.output
        )

    @contextmanager
    def no_pass(self):
        started = rig.now()
        yield
        self.spans.append((started, rig.now()))

    def kill_camera(self):
        self.camera.kill()
        self.camera.wait()
        with self.no_pass():
            time.sleep(random.choice([0.1, 0.7, 3.5]))
        time.sleep(0.4)  # the deadline: until then, a part may rightly be seen by the new camera
        self.start_camera()

    def freeze_camera(self):
        """Its frame then comes late, while another part waits."""
        self.camera.send_signal(signal.SIGSTOP)
        os.waitpid(self.camera.pid, os.WUNTRACED)
        with self.no_pass():
            time.sleep(random.uniform(0.05, 1))
        time.sleep(0.4)
        self.camera.send_signal(signal.SIGCONT)

    def cut_connection(self):
        with suppress(OSError), socket.socket(fileno=os.dup(self.line.plc.socket_number())) as wire:
            wire.shutdown(socket.SHUT_RDWR)

    def kill_process(self):
        self.line.repeats_trigger = True
        self.process.kill()
        self.process.wait()
        with self.no_pass():
            time.sleep(0.3)
        self.start_process()

    def fill_disk(self):
        with suppress(OSError), (self.work / "disk" / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(2**16))
        time.sleep(0.5)  # until then, the log's own file may have room
        with self.no_pass():
            time.sleep(2)
        time.sleep(0.1)
        (self.work / "disk" / "filler").unlink()

    def swap_model(self):
        log, shut = self.work / "disk" / "log.sqlite", dht.load(self.work / "shut.dht").hash
        self.put_model("shut.dht")
        query = "SELECT model FROM inspections WHERE product = 'open' ORDER BY id DESC LIMIT 1"
        while rig.rows(log, query) != [(shut,)]:
            time.sleep(0.1)
        with self.no_pass():
            time.sleep(1)
        self.put_model("open.dht")

    def put_model(self, name):
        Path(shutil.copy(self.work / name, self.work / "new.dht")).replace(self.work / "live.dht")


def train(work):
    (work / "station.toml").write_text(CAMERA)
    capture = "capture", work / "station.toml", work / "good", "--count", "255", "--every", "0"
    subprocess.run([*rig.DHT, *capture], check=True)
    model = dht.train(work / "good", good_only=True, size=128)
    model.save(work / "open.dht")
    thresholds = model.manifest.thresholds[-1].model_copy(update={"pass_below": None})
    model.with_manifest(thresholds=[thresholds]).save(work / "shut.dht")


def audit(test, log):
    logged = defaultdict(list)
    for part, decision, model in rig.rows(log, "SELECT part, decision, model FROM inspections"):
        logged[int(part)].append((decision, model))
    right, false, foreign, unlike = [("pass", dht.load(test.work / "open.dht").hash)], 0, 0, 0
    got = Counter()
    for part, (started, product, result) in test.line.parts.items():
        got[result.decision if result else "no answer"] += 1
        if not result:
            continue
        foreign += (result.part, result.last, result.product) != (part, part, product)
        if result.decision == "pass":
            in_a_fault = any(start <= started <= end for start, end in test.spans)
            false += product != 1 or in_a_fault or part in test.line.stale or logged[part] != right
        if result.decision != "error":
            unlike += [decision for decision, _ in logged[part]] != [result.decision]
    return dict(got), false, foreign, unlike


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("times", nargs="?", type=int, default=20, help="of each kill")
    parser.add_argument("--work", type=Path, help="keeps the models and the station's output")
    parser.add_argument("--publish", action="store_true", help="write the table into the docs")
    options = parser.parse_args()
    rig.isolate()
    with tempfile.TemporaryDirectory() as name:
        work = (options.work or Path(name)).resolve()
        (disk := work / "disk").mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], check=True)
        test, found, slowest = Rig(work), [], 0.0
        try:
            test.start_camera()
            if not (work / "shut.dht").exists():
                train(work)
            (work / "station.toml").write_text(CAMERA + REST)
            test.put_model("open.dht")
            test.start_process()
            test.line.start()
            test.line.seconds_until_it_passes()
            few = max(1, options.times // 4)
            for what, fault, times in [
                ("Camera killed", test.kill_camera, options.times),
                ("Camera frozen", test.freeze_camera, options.times),
                ("PLC's connection cut", test.cut_connection, options.times),
                ("Process killed", test.kill_process, options.times),
                ("Model swapped, and swapped back", test.swap_model, few),
                ("Disk filled", test.fill_disk, few),
            ]:
                waits = []
                for _ in range(times):
                    time.sleep(random.uniform(0.2, 0.5))
                    fault()
                    waits.append(test.line.seconds_until_it_passes())
                    test.line.repeats_trigger = False
                slowest = max(slowest, *waits)
                found.append(
                    (
                        f"{what}, {times} times",
                        f"passes parts again after {min(waits):.2f} to {max(waits):.2f} s",
                    )
                )
                print(*found[-1], sep=": ", flush=True)
            test.line.is_over = True
            test.line.join()
            got, false, foreign, unlike = audit(test, disk / "log.sqlite")
        finally:
            for process in filter(None, (test.process, test.camera)):
                process.kill()
                process.wait()
            subprocess.run(["umount", disk], check=True)
    found += [
        (f"{sum(got.values()):,} parts", json.dumps(got)),
        ("False passes", str(false)),
        ("Results under another part's number", str(foreign)),
        ("Decisions that differ from the log's, errors apart", str(unlike)),
    ]
    rig.publish(options, "faults", found)
    raise SystemExit(bool(false or foreign or unlike or slowest > LIMIT))


if __name__ == "__main__":
    main()
