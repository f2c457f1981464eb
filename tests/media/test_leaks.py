"""No unscanned image and no location reaches an output."""

import av
import numpy as np
import pytest
from av.stream import Disposition

from tests import clips
from tests.assertions import raises_code
from vidmod import media
from vidmod.errors import InputError


def remux(source, target, add_stream=lambda container: None, shift=0):
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        add_stream(new)
        for packet in old.demux(video=0):
            if packet.size:
                packet.pts -= round(shift / packet.time_base)
                packet.dts -= round(shift / packet.time_base)
                packet.stream = stream
                new.mux(packet)
    return target


def make_image_adder(disposition):
    def add_stream(container):
        stream = container.add_stream("mjpeg", width=160, height=120, pix_fmt="yuvj420p")
        stream.disposition = disposition
        frame = av.VideoFrame.from_ndarray(clips.make_image(), "rgb24")
        container.mux(stream.encode(frame) + stream.encode(None))

    return add_stream


@pytest.mark.parametrize("ranges", [[], ["0-9"]], ids=["clean", "flagged"])
@pytest.mark.parametrize(
    ("suffix", "add_stream", "dropped"),
    [
        (".mp4", make_image_adder(Disposition.attached_pic), "cover art"),
        (".mkv", make_image_adder(0), "further video tracks"),
        (".mkv", lambda to: to.add_attachment("a.zip", "application/zip", b"PK"), "attachments"),
    ],
)
def test_only_the_scanned_stream_is_kept(
    tmp_path, redact_file, suffix, add_stream, dropped, ranges
):
    source = remux(
        clips.write_video(tmp_path / "plain.mp4", 0.4), tmp_path / f"in{suffix}", add_stream
    )
    output, result = redact_file(source, *ranges)
    assert result.dropped == [dropped]
    with av.open(output) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264"]


def test_fonts_for_subtitles_are_kept(tmp_path, redact_file):
    original = clips.write_video(tmp_path / "plain.mp4", 0.4)
    font = b"OTTO\0"
    source = remux(
        original, tmp_path / "in.mkv", lambda to: to.add_attachment("a.otf", "font/otf", font)
    )
    with av.open(redact_file(source, "0-9")[0]) as container:
        assert container.streams.attachments[0].data == font


def read_stored_frames(path):
    with av.open(path, container_options={"ignore_editlist": "1"}) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("ranges", [[], ["1-1.2"]], ids=["clean", "flagged"])
def test_frames_outside_the_edit_list_are_dropped(tmp_path, redact_file, codec, ranges):
    original = clips.write_video(tmp_path / "plain.mp4", codec=codec)
    source = remux(original, tmp_path / "trimmed.mp4", shift=0.6)
    assert (len(read_stored_frames(source)), len(clips.read_frames(source))) == (50, 35)
    output, result = redact_file(source, *ranges)
    assert result.dropped == ["frames that the input held but never showed"]
    stored = read_stored_frames(output)
    assert len(stored) == 35
    assert clips.measure_error(stored[0], clips.make_image(15)) < 5
    assert clips.read_times(output) == pytest.approx(clips.read_times(source))


def test_clean_file_with_a_short_trim_is_copied(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "phone.mov", 1, codec="libx265", audio=None)
    data = bytearray(source.read_bytes())
    offset = data.rindex(b"elst") + 12
    data[offset : offset + 4] = (int.from_bytes(data[offset : offset + 4]) * 23 // 25).to_bytes(4)
    source.write_bytes(data)
    assert len(clips.read_frames(source)) == 23

    output, result = redact_file(source)
    assert result.method == "copied"
    assert np.array_equal(clips.read_frames(output), clips.read_frames(source))
    assert len(read_stored_frames(redact_file(source, "0-0.1")[0])) == 23


def test_a_trailer_after_the_video_is_dropped(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", 0.4)
    media.save_image(clips.make_image(), tmp_path / "still.jpg")
    still = (tmp_path / "still.jpg").read_bytes()
    source.write_bytes(source.read_bytes() + (len(still) + 8).to_bytes(4) + b"sefd" + still)
    assert still[-200:] not in redact_file(source)[0].read_bytes()


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    ("name", "key"),
    [("a.mp4", "location"), ("a.mov", "com.apple.quicktime.location.ISO6709"), ("a.mkv", "WHERE")],
)
def test_location_is_dropped_by_default(tmp_path, redact_file, name, key, keep):
    tags = {key: "+12.3400-045.6700/", "title": "Köln"}
    flags = {"movflags": "use_metadata_tags"} if "." in key else None
    source = clips.write_video(tmp_path / name, 0.2, metadata=tags, container_options=flags)
    output, result = redact_file(source, keep_location=keep)
    with av.open(output) as container:
        assert ("12.34" in str(container.metadata)) == keep
        assert container.metadata["title"] == "Köln"
    assert result.dropped == ([] if keep else ["location"])


def test_non_utf8_tag_is_preserved(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", 0.2, metadata={"title": "K_ln"})
    source.write_bytes(source.read_bytes().replace(b"K_ln", b"K\xf6ln"))
    output, result = redact_file(source)
    assert b"K\xf6ln" in output.read_bytes()
    assert result.dropped == []


@pytest.mark.parametrize(
    "script",
    [
        '<?xml version="1.0"?>\n<MPD><BaseURL>other.ts</BaseURL></MPD>',
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["list.mp4", "list.m3u8"])
def test_a_playlist_opens_no_other_file(tmp_path, read_samples, redact_file, script, name):
    clips.write_video(tmp_path / "other.ts", 1)
    (path := tmp_path / name).write_text(script)
    for operation in (read_samples, redact_file):
        with raises_code("playlist", InputError):
            operation(path)
