"""Reads HLS from a web server on loopback."""

import ssl
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trustme

from tests import clips
from tests.live.helpers import get_events, run_channel, start_channel
from tests.waiting import wait_until
from vidmod.media.stream import StreamReader, connection

pytestmark = pytest.mark.server

MULTIVARIANT_PLAYLIST = """#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="surround",URI="ac3.m3u8"
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="stereo",DEFAULT=YES,URI="aac.m3u8"
#EXT-X-STREAM-INF:BANDWIDTH=1000,RESOLUTION=80x60,AUDIO="a"
small.m3u8
#EXT-X-STREAM-INF:BANDWIDTH=9000,RESOLUTION=160x120,CODECS="avc1.4d400c,mp4a.40.2",AUDIO="a"
video.m3u8
"""


@pytest.fixture(autouse=True)
def disable_pacing(monkeypatch):
    monkeypatch.setattr(StreamReader, "_wait_for_frame_time", lambda reader, frame_time: None)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A directory with 3 s of encrypted video, a smaller variant and two audio renditions."""
    root = tmp_path_factory.mktemp("hls")
    (root / "key").write_bytes(bytes(range(16)))
    (root / "key.txt").write_text(f"key\n{root / 'key'}\n")
    hls = "-hls_time 1 -hls_playlist_type vod"
    clips.run_ffmpeg(
        *("-i", clips.write_video(root / "in.mp4", 3)),
        *(f"-an -c copy {hls} -hls_key_info_file", root / "key.txt", root / "video.m3u8"),
        *(f"-an -s 80x60 {hls}", root / "small.m3u8"),
        *(f"-vn -c copy {hls}", root / "aac.m3u8"),
        *(f"-c copy {hls} -hls_segment_type fmp4", root / "fragmented.m3u8"),
        *("-vn", root / "ac3.ac3"),
    )
    (root / "ac3.m3u8").write_text(
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nac3.ac3\n#EXT-X-ENDLIST\n"
    )
    for name in ("index.m3u8", "index"):
        (root / name).write_text(MULTIVARIANT_PLAYLIST)
    return root


@pytest.fixture
def authority(tmp_path, monkeypatch):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return authority


@pytest.fixture
def serve(site):
    """Return a function that serves `site`, and returns its URL and the list of requested names."""
    servers = []

    def start_server(authority, host="127.0.0.1"):
        names = []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *arguments):
                names.append(self.path[1:])

        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site))
        if authority:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(host).configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return f"http{'s' if authority else ''}://127.0.0.1:{server.server_port}", names

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


def assert_complete_output(source, tmp_path):
    channel = run_channel(source, output := tmp_path / "out.mkv", delay=30)
    assert [frame.shape for frame in clips.read_frames(output)] == [(120, 160, 3)] * 75
    assert clips.read_packets(output, "audio") and channel.create_report().verdict == "clean"


@pytest.mark.parametrize(("name", "trust"), [("index.m3u8", "system"), ("index", "variable")])
def test_only_one_variant_is_fetched_over_tls(serve, authority, tmp_path, monkeypatch, name, trust):
    if trust == "system":
        monkeypatch.delenv("SSL_CERT_FILE")
        paths = ssl.get_default_verify_paths()._replace(cafile=None)
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
        monkeypatch.setattr(connection, "SYSTEM_CA_FILES", [str(tmp_path / "ca.pem")])
    url, names = serve(authority)
    assert_complete_output(f"{url}/{name}", tmp_path)
    assert "key" in names and not [name for name in names if name.startswith(("small", "ac3"))]


def test_fragmented_segments_are_read(serve, tmp_path):
    assert_complete_output(f"{serve(None)[0]}/fragmented.m3u8", tmp_path)


def test_joined_recording_on_a_server_is_never_clean(site, serve):
    single = clips.run_ffmpeg("-i", site / "in.mp4", "-c copy -movflags faststart", site / "a.mp4")
    (site / "joined.mp4").write_bytes(single.read_bytes() * 2)
    url, _ = serve(None)
    for name, verdict in [("a.mp4", "clean"), ("joined.mp4", "unchecked")]:
        assert run_channel(f"{url}/{name}", None, delay=30).create_report().verdict == verdict


def test_local_playlist_may_have_an_ac3_rendition(site, tmp_path):
    text = MULTIVARIANT_PLAYLIST.replace("video.m3u8", "fragmented.m3u8")
    (site / "local.m3u8").write_text(text)
    assert_complete_output(site / "local.m3u8", tmp_path)


@pytest.mark.parametrize("name", ["key", "video0.ts"])
@pytest.mark.parametrize("fault", ["authority", "host", "plaintext"])
def test_keys_and_segments_need_a_trusted_certificate(site, serve, authority, name, fault):
    other_url, names = serve(
        {"authority": trustme.CA(), "host": authority, "plaintext": None}[fault],
        "localhost" if fault == "host" else "127.0.0.1",
    )
    text = (site / "video.m3u8").read_text().replace(name, f"{other_url}/{name}")
    (site / "mixed.m3u8").write_text(text)
    channel = start_channel(f"{serve(authority)[0]}/mixed.m3u8", None)
    [event] = wait_until(lambda: get_events(channel, "disconnected"))
    channel.stop()
    assert ("TLS" if fault == "plaintext" else "certificate") in event["cause"]
    assert not names and not channel.frame_count


def test_missing_last_segment_is_not_clean(site, serve):
    text = (site / "video.m3u8").read_text().replace("video2.ts", "missing.ts")
    (site / "missing.m3u8").write_text(text)
    channel = run_channel(f"{serve(None)[0]}/missing.m3u8", None, delay=30)
    assert (channel.frame_count, channel.create_report().verdict) == (50, "unchecked")


@pytest.mark.parametrize("suffix", [".m3u8", ".ts", ".flv"])
def test_gap_in_a_recording_is_kept(site, serve, tmp_path, suffix):
    times = [index / 25 + (3 if index > 25 else 0) for index in range(50)]
    options = {"hls_playlist_type": "vod"} if suffix == ".m3u8" else None
    clips.write_video(site / f"gap{suffix}", times=times, audio=None, container_options=options)
    run_channel(f"{serve(None)[0]}/gap{suffix}", output := tmp_path / "out.mkv", delay=30)
    assert clips.read_times(output) == pytest.approx(times, abs=0.002)
