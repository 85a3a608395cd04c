"""Ways to time things. Run nothing else on the machine meanwhile."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

DHT = Path(sys.executable).with_name("dht")


def in_turns(contestants, rounds=7, seconds=0.25, pause=0):
    """Milliseconds a call, for each round. Turns are short, so that drift hits all alike."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, call in contestants.items():
            call()
            taken, end = [], time.perf_counter() + seconds
            while time.perf_counter() < end:
                if pause:  # as between parts on a line: threads sleep, and caches go cold
                    time.sleep(pause)
                start = time.perf_counter()
                call()
                taken.append(time.perf_counter() - start)
            times[name].append(1000 * np.mean(taken))
    return {name: np.array(each) for name, each in times.items()}


def ratio(theirs, ours):
    """The median over the rounds, and the range."""
    each = theirs / ours
    return f"**{np.median(each):.2f}x** ({each.min():.2f} to {each.max():.2f})"


def command(*words, cold=False):
    """Seconds and peak GB of one `dht` command; `cold` gives it an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"DHT_CACHE": cache} if cold else {})
        with tempfile.NamedTemporaryFile("r") as peak:  # a child's own count would include ours
            start = time.perf_counter()
            timed = ["/usr/bin/time", "-o", peak.name, "-f", "%M", DHT, *map(str, words)]
            subprocess.run(timed, env=environment, check=True, capture_output=True, timeout=3600)
            return time.perf_counter() - start, int(peak.read()) / 2**20
