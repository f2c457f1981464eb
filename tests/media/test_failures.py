"""A failure prints one line, leaves the input intact, and creates no output."""

import os
import signal
import struct
import subprocess
import sys
import zlib
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image

from tests import clips
from tests.assertions import raises_code
from vidmod import media
from vidmod.errors import InputError, OutputError
from vidmod.media.codec_logs import ffmpeg_log
from vidmod.media.read.decode import Decoder
from vidmod.media.read.demux import Demuxer
from vidmod.options.models import Limits

resource = pytest.importorskip("resource")

VIDEOS = {
    "a.mp4": {"container_options": {"movflags": "faststart"}},
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mp4": {"codec": "libx265", "container_options": {"movflags": "faststart"}},
    "a.mkv": {},
    "a.ts": {},
    "a.flv": {},
    "a.webm": {"codec": "libvpx-vp9"},
    "a.avi": {"codec": "mpeg4"},
}


def make_noise(index, size):
    return np.random.default_rng(index).integers(0, 256, (size[1], size[0], 3), np.uint8)


@pytest.fixture(scope="module", params=VIDEOS)
def intact_video(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / request.param
    return clips.write_video(
        path, 3, size=(96, 64), draw=make_noise, audio=None, **VIDEOS[request.param]
    )


def assert_one_line_error(result, *words):
    assert result.returncode == 1
    assert len(result.stderr.strip().splitlines()) == 1, result.stderr
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("fraction", [0.3, 0.61, 0.9])
def test_truncated_video_is_rejected(tmp_path, read_samples, intact_video, fraction):
    data = intact_video.read_bytes()
    (path := tmp_path / intact_video.name).write_bytes(data[: int(len(data) * fraction)])
    with raises_code("corrupt_input", InputError):
        read_samples(path)


@pytest.mark.parametrize("filler", [bytes, np.random.default_rng(0).bytes], ids=["zeros", "noise"])
def test_corruption_in_mid_file_is_rejected(tmp_path, read_samples, intact_video, filler):
    data = bytearray(intact_video.read_bytes())
    middle, length = len(data) // 2, len(data) // 20
    data[middle : middle + length] = filler(length)
    (path := tmp_path / intact_video.name).write_bytes(data)
    with raises_code("corrupt_input", InputError):
        read_samples(path)


def test_decoder_logs_nothing_after_close(tmp_path):
    """A thread that logs while the log settings are restored would crash the process."""
    path = clips.write_video(tmp_path / "a.mp4", 0.2, size=(640, 480), draw=make_noise, audio=None)
    with ffmpeg_log:
        before = ffmpeg_log.count_decode_errors()
        with Demuxer(path, Limits()) as demuxer:
            decoder = Decoder(demuxer, threads=4)
            for packet in islice(demuxer.read_video_packets(), 3):
                packet.update(bytes(packet)[: packet.size // 2].ljust(packet.size, b"\0"))
                decoder.decode(packet)
        count_at_close = ffmpeg_log.count_decode_errors()
        decoder.context.flush_buffers()
        assert before < count_at_close == ffmpeg_log.count_decode_errors()


@pytest.mark.parametrize(
    "suffix", [".jpg", ".png", ".webp", ".gif", ".tif", ".avif", ".heic", ".bmp"]
)
def test_truncated_image_is_rejected(tmp_path, read_samples, redact_file, suffix):
    media.save_image(make_noise(0, (96, 64)), tmp_path / "a.png")
    path, _ = redact_file(tmp_path / "a.png", suffix=suffix)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    for operation in (read_samples, redact_file):
        with raises_code("corrupt_input", InputError):
            operation(path)


def write_audio_only(path):
    with av.open(clips.write_video(path.with_name("full.mp4"))) as old, av.open(path, "w") as new:
        stream = new.add_stream_from_template(old.streams.audio[0])
        for packet in old.demux(audio=0):
            packet.stream = stream
            new.mux([packet] if packet.size else [])


@pytest.mark.parametrize(
    ("write_input", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.mkdir(), "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("This link has expired.\n"), "not a video or image"),
        (lambda path: os.truncate(clips.write_video(path), 5000), "index is missing"),
        (write_audio_only, "no video track"),
    ],
)
def test_error_names_the_path_and_cause(tmp_path, read_samples, redact_file, write_input, cause):
    write_input(path := tmp_path / "in.mp4")
    before = set(tmp_path.iterdir())
    for operation in (read_samples, redact_file):
        with pytest.raises(InputError, match=f"in.mp4: .*{cause}"):
            operation(path)
    assert set(tmp_path.iterdir()) == before


def test_check_output_rejects_invalid_paths(tmp_path):
    source = clips.write_video(tmp_path / "in.mp4", 0.2)
    (tmp_path / "soft.mp4").symlink_to(source)
    (tmp_path / "hard.mp4").hardlink_to(source)
    (tmp_path / "other.mp4").touch()
    for name in ("in.mp4", "soft.mp4", "hard.mp4"):
        with raises_code("output_is_input", OutputError):
            media.check_output(source, tmp_path / name, force=True)
    media.check_output(source, tmp_path / "other.mp4", force=True)
    for name, code in [
        ("other.mp4", "output_exists"),
        ("a.png", "unsupported_suffix"),
        ("other.mp4/a.mp4", "directory_not_writable"),
    ]:
        with raises_code(code, OutputError):
            media.check_output(source, tmp_path / name)


def test_read_only_directory_is_reported(tmp_path, cli):
    source = clips.write_video(tmp_path / "in.mp4", 0.2)
    (directory := tmp_path / "locked").mkdir(mode=0o555)
    if os.access(directory, os.W_OK):
        pytest.skip("this user may write anywhere")
    assert_one_line_error(
        cli("blur", source, "--detect", "none", "--hide", "0-1", "-o", directory / "a.mp4"), "a.mp4"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["in.mp4", "in.mkv", "in.png"])
def test_full_disk_leaves_no_partial_output(tmp_path, cli, name):
    source = tmp_path / name
    if source.suffix == ".png":
        media.save_image(make_noise(0, (160, 120)), source)
    else:
        clips.write_video(source, 2, draw=make_noise)
    before = source.read_bytes()

    def fill_disk():  # writes fail beyond this size, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    result = cli(
        "blur", source, "--detect", "none", "--hide", "0-0.5@0,0,0.2,1", preexec_fn=fill_disk
    )
    assert_one_line_error(result, "cannot be written", "too large")
    assert list(tmp_path.iterdir()) == [source]
    assert source.read_bytes() == before


# Runs the CLI, which sends itself a signal partway through writing.
INTERRUPT_SCRIPT = """
import os, sys
from vidmod import cli
from vidmod import redact

redact_planes, number = redact.Redactor.redact_planes, int(sys.argv.pop(1))

def interrupt(self, frame, start, end):
    if start > 2.5:
        os.kill(os.getpid(), number)
    redact_planes(self, frame, start, end)

redact.Redactor.redact_planes = interrupt
cli.main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_run_can_be_repeated(tmp_path, cli, signal_number):
    source, output = clips.write_video(tmp_path / "in.mp4", 3), tmp_path / "in.blurred.mp4"
    before, arguments = source.read_bytes(), ["blur", source, "--detect", "none", "--hide", "1-3"]
    result = subprocess.run(
        [sys.executable, "-c", INTERRUPT_SCRIPT, str(int(signal_number)), *arguments],
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert result.returncode != 0
    assert not output.exists()
    assert source.read_bytes() == before
    if signal_number == signal.SIGINT:
        assert len(result.stderr.strip().splitlines()) == 1, result.stderr
        assert list(tmp_path.iterdir()) == [source]
    else:
        assert result.returncode == -signal.SIGKILL
    assert cli(*arguments).returncode == 0
    assert len(clips.read_frames(output)) == 75


def test_each_limit_is_named_and_can_be_raised(tmp_path, read_samples):
    path = clips.write_video(tmp_path / "in.mp4", 2)
    for option, too_low, sufficient in [
        ("max_pixels", 160 * 120 - 1, 160 * 120),
        ("max_hours", 1 / 3600, 2.1 / 3600),
        ("max_streams", 1, 2),
    ]:
        with pytest.raises(InputError, match=option):
            read_samples(path, **{option: too_low})
        assert read_samples(path, **{option: sufficient})[0]


def test_oversized_frame_is_not_decoded(tmp_path, read_samples):
    for name in ("in.mp4", "in.ts"):
        with pytest.raises(InputError, match="max_pixels"):
            read_samples(clips.write_video(tmp_path / name, 0.1, size=(640, 480)), max_pixels=1000)


def test_unreadable_image_header_is_reported_without_an_object_repr(tmp_path, read_samples):
    (path := tmp_path / "a.gif").write_bytes(b"GIF89a\1\0")
    with raises_code("corrupt_input", InputError) as raised:
        read_samples(path)
    assert "BytesIO" not in str(raised.value)


def test_undeclared_duration_is_limited(tmp_path, read_samples):
    path = clips.write_video(tmp_path / "live.mkv", 2, container_options={"live": "1"})
    with pytest.raises(InputError, match="max_hours"):
        read_samples(path, max_hours=1 / 3600)


def write_huge_png(path):
    def build_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">2I5B", 60_000, 60_000, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes(2**20))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + build_chunk(header) + build_chunk(pixels) + build_chunk(b"IEND")
    )


def write_huge_gif(path):
    Image.new("P", (8, 8)).save(path)
    data = path.read_bytes()
    path.write_bytes(data[:6] + struct.pack("<2H", 60_000, 60_000) + data[10:])


def write_huge_video(path):
    clips.write_video(path, 0.1, codec="mjpeg", pix_fmt="yuvj420p", audio=None)
    data = path.read_bytes().replace(
        struct.pack(">2H", 120, 160), struct.pack(">2H", 30_000, 30_000)
    )
    path.write_bytes(data.replace(struct.pack("<2I", 160, 120), struct.pack("<2I", 30_000, 30_000)))


def write_long_video(path):
    clips.write_video(path, times=[0, *range(3600, 100 * 3600, 3600)], audio=None, size=(16, 16))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this memory cap")
@pytest.mark.parametrize(
    ("name", "write_input", "option"),
    [
        ("a.png", write_huge_png, "pixels"),
        ("a.gif", write_huge_gif, "pixels"),
        ("a.avi", write_huge_video, "--max-pixels"),
        ("a.mkv", write_long_video, "--max-hours"),
    ],
)
def test_default_limits_apply_within_bounded_memory(tmp_path, cli, name, write_input, option):
    def limit_memory():
        os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:2])  # each thread has a stack
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    write_input(tmp_path / name)
    assert_one_line_error(
        cli("blur", tmp_path / name, "--detect", "none", "--hide", "0-1", preexec_fn=limit_memory),
        option,
    )
