"""Runs `dht app` for the workbench's benchmarks, and speaks to it as its pages do."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx

BY = "benchmark"


class App:
    def __init__(self, url):
        self.url = url
        self.client = httpx.Client(base_url=f"{url}v1/workbench/", timeout=600, trust_env=False)

    def get(self, route, **params):
        return self.client.get(route, params=params).raise_for_status().json()

    def post(self, route, **body):
        return self.client.post(route, json={"by": BY, **body}).raise_for_status().json()

    def wait_for(self, route, field):
        """Until the job that this field of the route shows has ended."""
        while (job := self.get(route)[field])["state"] == "running":
            time.sleep(0.5)
        if job["state"] != "done":
            raise SystemExit(f"the {job['kind']} job {job['state']}: {job['error']}")
        return job

    def wait_for_groups(self):
        return self.wait_for("labels", "grouping")

    def train(self, **settings):
        self.post("training", **settings)
        return self.wait_for("training", "job")


@contextmanager
def running(folder, *words, cache=None):
    command = [sys.executable, "-m", "dht", "app", folder, "--port", "0", "--no-browser", *words]
    environment = os.environ | ({"DHT_CACHE": str(cache)} if cache else {})
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            said = []
            for line in process.stderr:
                said.append(line)
                if found := re.search(r"http://\S+/", line):
                    break
            else:
                raise SystemExit("".join(said))
            app = App(found[0])
            with app.client:
                yield app
        finally:
            process.terminate()


@contextmanager
def browser_page(width, height, **options):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path)
        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.add_init_script("localStorage.setItem('operator', 'Quality')")
        yield page
