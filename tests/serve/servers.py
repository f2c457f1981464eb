"""Runs `vidmod serve` or `vidmod review` as a subprocess on a free loopback port."""

import copy
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from tests import clips
from tests.waiting import TIMEOUT_SECONDS, wait_until


class Server:
    def __init__(self, *args, token=None, env=None, port=0):
        self._directory = tempfile.TemporaryDirectory()
        self._log_path = Path(self._directory.name, "log")
        args += ("--token", token) if token else ()
        args += () if port is None else ("--port", port)
        with self._log_path.open("w") as log:
            command = [sys.executable, "-m", "vidmod", *map(str, args)]
            self.process = subprocess.Popen(command, stderr=log, env=env and os.environ | env)
        self.url = wait_until(self._read_url)
        self.http = httpx.Client(base_url=self.url, timeout=TIMEOUT_SECONDS, trust_env=False)

    @property
    def log(self):
        return self._log_path.read_text()

    def _read_url(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"at (http://\S+/) ", self.log)
        return match and match[1]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()
        self.process.terminate()
        self.process.wait(TIMEOUT_SECONDS)
        log = self.log
        self._directory.cleanup()
        assert "Traceback" not in log and "Warning" not in log, log

    def __call__(self, key):
        """Return a copy of this server whose client authenticates with `key`."""
        server_copy = copy.copy(self)
        headers = {"Authorization": f"Bearer {key}"}
        server_copy.http = httpx.Client(
            base_url=self.url,
            headers=headers,
            timeout=TIMEOUT_SECONDS,
            transport=self.http._transport,
        )
        return server_copy

    def submit(self, content, name="clip.mp4", **params):
        response = self.http.post("/v1/jobs", files={"file": (name, content)}, params=params)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def get_job(self, id):
        return self.http.get(f"/v1/jobs/{id}").json()

    def wait_for_job(self, id):
        wait_until(lambda: self.get_job(id)["state"] in ("done", "failed"))
        return self.get_job(id)

    def list_jobs(self):
        return self.http.get("/v1/jobs", params={"order": "score", "limit": 1000}).json()["jobs"]

    def wait_for_all_jobs(self):
        wait_until(lambda: all(job["state"] in ("done", "failed") for job in self.list_jobs()))
        return self.list_jobs()


def encode_photo(format="PNG"):
    Image.fromarray(clips.make_image()).save(encoded := io.BytesIO(), format, quality=95)
    return encoded.getvalue()


def decode_image(encoded):
    return np.array(Image.open(io.BytesIO(encoded)).convert("RGB"))
