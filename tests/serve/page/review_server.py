"""A `vidmod review` server, and helpers for inputs with synthetic reports."""

import re
import shutil
from pathlib import Path

from tests.serve.servers import Server
from tests.waiting import wait_until
from vidmod.report import Report

VFR_TIMES = [0, 0.01, 0.02, 0.5, 0.52, 0.53, 1.8, 1.84]


class ReviewServer(Server):
    """A `vidmod review` process, whose client uses the token in the printed URL."""

    def __init__(self, *args, browser=False, port=0):
        super().__init__("review", *args, "--browser" if browser else "--no-browser", port=port)
        self.url, self.token = self.url.split("#token=")
        self.http.base_url = self.url
        self.http.headers["Authorization"] = f"Bearer {self.token}"

    def _read_url(self):
        assert self.process.poll() is None, self.log
        match = re.search(r"at (http://\S+) ", self.log)
        return match and match[1]

    def get_job_id(self, name):
        [job] = self.http.get("/v1/jobs", params={"search": name}).json()["jobs"]
        return job["id"]

    def get_job_url(self, name):
        return f"{self.url}#token={self.token}&job={self.get_job_id(name)}"

    def get_report(self, job_id):
        return self.http.get(f"/v1/jobs/{job_id}/report").json()

    def put_report(self, job_id, **edits):
        return self.http.put(f"/v1/jobs/{job_id}/report", json=edits).raise_for_status().json()

    def render_and_wait(self, job_id, **params):
        self.http.post(f"/v1/jobs/{job_id}/render", params=params).raise_for_status()
        return self.wait_for_job(job_id)

    def stop(self):
        self.process.terminate()
        wait_until(lambda: self.process.poll() is not None)


def load_report(path):
    return Report.load(f"{path}.vidmod.json")


def get_output_path(path):
    return path.with_stem(f"{path.stem}.blurred")


def copy_with_report(video, report, path):
    """Copy `video` to `path`, save `report` next to it, and return `path`."""
    report.replace(input=str(path)).save(f"{path}.vidmod.json")
    return Path(shutil.copy(video, path))


def list_ranges(report):
    return [(s.status, round(s.start, 2), round(s.end, 2)) for s in report.segments]
