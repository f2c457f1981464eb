"""Start `vidmod serve`, upload one video and download the output.

python -m benchmarks.client VIDEO [options of vidmod serve]
"""

import sys
import time
from pathlib import Path

import httpx

from .servers import Server


def moderate_video(client: httpx.Client, video: Path) -> None:
    job = client.post("/v1/jobs", content=video.read_bytes()).raise_for_status().json()
    while job["state"] not in ("done", "failed"):
        time.sleep(0.05)
        job = client.get(f"/v1/jobs/{job['id']}").json()
    if job["state"] == "failed":
        sys.exit(job["error"])
    output = client.get(f"/v1/jobs/{job['id']}/output").raise_for_status()
    Path(f"output{video.suffix}").write_bytes(output.content)


if __name__ == "__main__":
    with (
        Server(Path("data"), sys.argv[2:], Path("log")) as server,
        server.create_client() as client,
    ):
        started = time.perf_counter()
        moderate_video(client, Path(sys.argv[1]))
        print(f"note: {time.perf_counter() - started:.1f} s from upload to download")
