"""Previews use the report's timestamps, include audio, and join without gaps."""

import av
import numpy as np
import pytest

from tests import clips
from tests.assertions import raises_code
from vidmod import media
from vidmod.errors import InputError
from vidmod.media.read.video import read_frame_times
from vidmod.media.write.preview import is_browser_playable, write_preview

VARIABLE_TIMES = np.cumsum([0, *[0.02, 0.03, 0.4, 0.05] * 10]).round(3).tolist()
SOURCES = {
    "open-gop.mp4": {"codec": "libx265", "params": "keyint=8:open-gop=1:bframes=3"},
    "open-gop.mkv": {"params": "open-gop=1"},
    "uneven.mkv": {"times": VARIABLE_TIMES},
    "broadcast.ts": {"audio": "ac3"},
    "old.avi": {"codec": "mpeg4", "audio": "pcm_s16le"},
    "reordered.avi": {"audio": "pcm_s16le"},
    "disc.mpg": {"codec": "mpeg2video", "audio": "mp2", "fps": 25, "options": {"bf": "2"}},
    "bare.h264": {"audio": None},
}


def decode_stream(path, **stream):
    with av.open(path) as container:
        return list(container.decode(**stream))


@pytest.mark.parametrize("name", SOURCES)
def test_preview_has_frames_and_audio_of_its_range(tmp_path, name):
    settings = {"fps": 10, "size": (64, 48), "draw": clips.draw_gray_level} | SOURCES[name]
    path, preview = clips.write_video(tmp_path / name, 5, **settings), tmp_path / "preview.mp4"
    with media.open_media(path) as source:
        scanned = [(frame.time, frame.to_rgb(8, 8).mean()) for frame in source.sample_frames(None)]
        times = read_frame_times(source)
        assert times in ([], pytest.approx([time for time, _ in scanned], abs=1e-3))
        assert times or name in ("bare.h264", "disc.mpg")
        assert not is_browser_playable(source)
        write_preview(source, preview, 3.01, 3.99)

    *_, (_, first_level) = (frame for frame in scanned if frame[0] <= 3.01)
    expected = [(3.01, first_level), *(frame for frame in scanned if 3.01 < frame[0] < 3.99)]
    frames = decode_stream(preview, video=0)
    assert [frame.time for frame in frames] == pytest.approx([t for t, _ in expected], abs=1e-3)
    levels = [frame.to_ndarray(format="rgb24").mean() for frame in frames]
    assert levels == pytest.approx([level for _, level in expected], abs=2.4)
    audio = decode_stream(preview, audio=0)
    assert (audio[0].time, audio[-1].time) == pytest.approx((3.01, 3.98), abs=0.025)
    assert all((frame.to_ndarray().std() > 0.05) == (name != "bare.h264") for frame in audio[1:])


def test_adjacent_previews_have_continuous_audio(tmp_path):
    decoder, samples = None, []
    with media.open_media(clips.write_video(tmp_path / "tone.mov", 4, fps=5)) as source:
        for start in (2, 3):
            write_preview(source, path := tmp_path / f"{start}.mp4", start, start + 1)
            container = av.open(path)
            decoder = decoder or container.streams.audio[0].codec_context
            packets = [packet for packet in container.demux(audio=0) if packet.size]
            samples += [f.to_ndarray()[0] for packet in packets for f in decoder.decode(packet)]
        with raises_code("out_of_range", InputError):
            write_preview(source, tmp_path / "late.mp4", 9, 10)
    tone = np.concatenate(samples[2:-3])
    assert tone.std() > 0.05 and abs(np.diff(tone)).max() < 0.02


@pytest.mark.parametrize(("audio", "expected"), [("aac", True), (None, True), ("ac3", False)])
def test_browser_playback_requires_supported_audio_codec(tmp_path, audio, expected):
    with media.open_media(clips.write_video(tmp_path / "a.mp4", 0.2, audio=audio)) as source:
        assert is_browser_playable(source) == expected


def test_preview_applies_display_matrix(tmp_path):
    with media.open_media(clips.write_video(tmp_path / "a.mp4", 0.2, rotation=(0, True))) as source:
        assert not is_browser_playable(source)
        write_preview(source, tmp_path / "preview.mp4")
    first_frame = clips.read_frames(tmp_path / "preview.mp4")[0]
    assert clips.measure_error(first_frame, clips.make_image()[:, ::-1]) < 12
