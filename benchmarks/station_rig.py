"""What the station's benchmarks share. The PLC speaks through libmodbus, which mbpoll installs."""

import ctypes
import ctypes.util
import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DHT = [sys.executable, "-m", "dht"]
DECISIONS = {1: "pass", 2: "reject", 3: "review", 4: "error"}
SCAN = 0.001  # seconds between the PLC's reads
now = time.perf_counter


def isolate():
    """Runs the benchmark again in namespaces of its own, where there is only loopback."""
    if not os.environ.get("DHT_ISOLATED"):
        os.environ["DHT_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", "--mount", *sys.orig_argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass(frozen=True)
class Result:
    part: int
    last: int  # the part number again
    product: int
    decision: str
    fault: int
    seconds: float


class Plc:
    """Raises OSError when the connection fails."""

    def __init__(self, port):
        self.library = library = ctypes.CDLL(ctypes.util.find_library("modbus"))
        library.modbus_new_tcp.restype = ctypes.c_void_p
        self.context = ctypes.c_void_p(library.modbus_new_tcp(b"127.0.0.1", port))
        library.modbus_set_response_timeout(self.context, 5, 0)

    def _call(self, name, *arguments):
        if getattr(self.library, f"modbus_{name}")(self.context, *arguments) < 0:
            raise OSError(f"modbus_{name} failed")

    def connect(self):
        self.library.modbus_close(self.context)
        self._call("connect")

    def socket_number(self):
        return self.library.modbus_get_socket(self.context)

    def write(self, trigger=0, acknowledge=0, product=0, part=0):
        values = (ctypes.c_uint16 * 5)(trigger, acknowledge, product, *divmod(part, 2**16))
        self._call("write_registers", 0, 5, values)

    def read(self):
        values = (ctypes.c_uint16 * 14)()
        self._call("read_registers", 100, 14, values)
        return list(values)

    def is_ready(self):
        """As a PLC at rest: it acknowledges whatever is left over."""
        self.write()
        if (registers := self.read())[6]:
            self.write(acknowledge=1)
        return bool(registers[1])

    def await_ready(self, seconds=120):
        end = now() + seconds
        while now() < end:
            try:
                self.connect()
                if self.is_ready():
                    return
            except OSError:
                pass
            time.sleep(0.05)
        raise SystemExit("The station did not become ready.")

    def inspect(self, part, product, patience=5):
        """The first result that shows after the trigger, whatever its number; or None."""
        started, result = now(), None
        self.write(1, 0, product, part)
        while not result and now() - started < patience:
            if (r := self.read())[6]:
                numbers = r[4] << 16 | r[5], r[12] << 16 | r[13]
                result = Result(*numbers, r[8], DECISIONS[r[7]], r[9], now() - started)
            else:
                time.sleep(SCAN)
        self.write(0, 1, product, part)
        self.write(0, 0, product, part)
        return result


def paced(count, rate):
    """Counts from 1, on time. After a delay it does not hurry, as a line would not."""
    due = now()
    for number in range(1, count + 1):
        time.sleep(max(0, due - now()))
        due = max(due, now() - 0.002) + 1 / rate
        yield number


@contextmanager
def running(*words, **options):
    with subprocess.Popen(list(map(str, words)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def station(path, port):
    """`dht run`, and a PLC that has seen it ready. Its output goes to a file beside `path`."""
    with path.with_suffix(".txt").open("a") as out, running(*DHT, "run", path, stderr=out) as run:
        plc = Plc(port)
        plc.await_ready()
        yield run, plc


def megabytes(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        // 1024
    )


def rows(log, query):
    with closing(sqlite3.connect(log)) as db:
        return db.execute(query).fetchall()


def spread(seconds):
    median, p99, longest = 1000 * np.percentile(seconds, [50, 99, 100])
    return f"median {median:.1f} ms, 99th percentile {p99:.1f} ms, longest {longest:.1f} ms"


def publish(options, marker, found):
    from benchmarks import jobs

    table = jobs.table(["Measure", "Result"], found)
    if options.publish:
        jobs.publish("station-benchmarks.md", marker, table)
    else:
        print(table)
