"""Every packet and stream of a video is scanned and written, or is listed."""

import random
import re
import struct
from functools import partial

import av
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image
from PIL.ExifTags import Base

import vidmod
from tests import clips
from tests.assertions import raises_code
from vidmod.errors import InputError
from vidmod.media.write.mux import Muxer

SIZE = (64, 48)
FRAGMENTED = {"movflags": "frag_keyframe+empty_moov+default_base_moof+skip_trailer"}
# For each container: its video codecs, audio codecs and muxer options.
CONTAINERS = {
    ".mp4": (["libx264", "libx264", "mpeg4"], ["aac", "mp2", None], [FRAGMENTED, {}]),
    ".webm": (["libvpx-vp9", "libvpx"], ["libopus", None], [{"live": "1"}, {}]),
    ".mkv": (["libx264", "mpeg4"], ["aac", "flac", None], [{"live": "1"}, {}]),
    ".flv": (["libx264"], ["aac", None], [{}]),
    ".ts": (
        ["libx264", "mpeg2video"],
        ["aac", "mp2", "ac3", None],
        [{}, {"mpegts_start_pid": "512"}, {"mpegts_service_id": "2", "output_ts_offset": "900"}],
    ),
}


def draw_index(index, size, first=0):
    """Return a frame whose eight rows of blocks are the bits of `first + index`."""
    levels = 70 + 120 * np.unpackbits(np.uint8(first + index))
    return np.tile(levels.repeat(size[1] // 8)[:, None, None], (1, size[0], 3))


def decode_index(pixels):
    return int(np.packbits(pixels[:, -4:].reshape(8, -1).mean(1) > 130)[0])


def write_part(path, frame_count, first=0, fps=25, **settings):
    draw = partial(draw_index, first=first)
    settings = {"size": SIZE, "fps": fps, "draw": draw} | settings
    if settings.get("codec") == "libvpx":
        settings["options"] = {"qmax": "20", "crf": "8", "b": "1M", "deadline": "realtime"}
    return clips.write_video(path, frame_count / fps, **settings)


def join_parts(path, *parts, frame_count=15):
    """Concatenate a recording for each of the settings `parts`."""
    path.write_bytes(
        b"".join(
            write_part(path, frame_count, index * frame_count, **part).read_bytes()
            for index, part in enumerate(parts)
        )
    )
    return path


def measure_tone_seconds(path):
    """Return how long the first audio track is not silent."""
    options = {"analyzeduration": "100000000"}
    with av.open(path, container_options=options) as container:
        frames = container.decode(audio=0) if container.streams.audio else []
        return sum(f.samples / f.rate for f in frames if abs(f.to_ndarray()).max() > 0.05)


def read_output(path):
    """Return the frames and their times, including the one before an MPEG-2 size change."""
    frames = []
    with av.open(path) as container:
        context = container.streams.video[0].codec_context
        for packet in container.demux(video=0):
            if packet.is_keyframe and packet.size and context.name == "mpeg2video":
                frames += context.decode(None)
                context.flush_buffers()
            frames += context.decode(packet)
    times = [frame.time - frames[0].time for frame in frames]
    return [frame.to_ndarray(format="rgb24") for frame in frames], times


def scan_offline(path):
    return vidmod.scan(path, model="offline")


@pytest.mark.parametrize("seed", range(15))
def test_random_parts_are_all_scanned_and_written(tmp_path, read_samples, redact_file, seed):
    rng = random.Random(seed)
    suffix = list(CONTAINERS)[seed % len(CONTAINERS)]
    codecs, audio_codecs, muxer_options = CONTAINERS[suffix]
    data, total_count, seconds, tone_seconds, settings = b"", 0, 0, 0, {}
    for _ in range(rng.randint(2, 4)):
        if not settings or rng.random() < 0.7:
            settings = {
                "codec": rng.choice(codecs),
                "audio": rng.choice(audio_codecs),
                "container_options": rng.choice(muxer_options),
                "fps": rng.choice([25, 30]),
                "size": rng.choice([SIZE, (96, 64)]),
                "params": rng.choice(["bframes=0", "bframes=2"]),
            }
        count = rng.randint(11, 17)
        data += write_part(tmp_path / f"part{suffix}", count, total_count, **settings).read_bytes()
        total_count, seconds = total_count + count, seconds + count / settings["fps"]
        tone_seconds += count / settings["fps"] if settings["audio"] else 0
    (source := tmp_path / f"joined{suffix}").write_bytes(data)

    frames, info = read_samples(source, None)
    assert [decode_index(frame.to_rgb(*SIZE)) for frame in frames] == list(range(total_count))
    assert (info.unread, info.duration) == ([], pytest.approx(seconds, abs=0.45))
    assert min(np.diff([frame.time for frame in frames])) > 0.01
    samples, _ = read_samples(source)
    assert all(s.time == frames[decode_index(s.to_rgb(*SIZE))].time for s in samples)
    assert len(samples) >= int(seconds * 8)

    first = rng.randrange(total_count - 5)
    hide = f"{frames[first].time + 0.002}-{frames[first + 4].time + 0.002}@0,0,0.5,1"
    output, result = redact_file(source, hide, style="fill")
    written, times = read_output(output)
    assert list(map(decode_index, written)) == list(range(total_count))
    filled = [index for index, pixels in enumerate(written) if pixels[:, :8].max() < 15]
    assert filled == list(range(first, first + 5))
    assert times == pytest.approx([f.time for f in frames], abs=0.002)
    assert measure_tone_seconds(output) == pytest.approx(tone_seconds, abs=0.25)
    assert result.dropped == []


@pytest.mark.parametrize(
    ("suffix", "settings"),
    [
        (".avi", {"codec": "mpeg4"}),
        (".wmv", {"codec": "wmv2"}),
        (".ogv", {"codec": "libvpx"}),
        (".ivf", {"codec": "libvpx"}),
        (".nut", {}),
        (".mxf", {"codec": "mpeg2video"}),
        (".mpg", {"codec": "mpeg2video"}),
        (".y4m", {"codec": "wrapped_avframe"}),
        (".mp4", {"container_options": FRAGMENTED}),
    ],
)
def test_joined_files_are_read_whole(tmp_path, read_samples, redact_file, suffix, settings):
    source = join_parts(tmp_path / f"in{suffix}", *[settings | {"audio": None}] * 2)
    frames, info = read_samples(source, None)
    assert [decode_index(frame.to_rgb(*SIZE)) for frame in frames] == list(range(30))
    assert (info.duration, info.unread) == (pytest.approx(1.2, abs=0.09), [])
    assert list(map(decode_index, clips.read_frames(redact_file(source)[0]))) == list(range(30))


def test_fragments_that_restart_without_a_header_are_read(tmp_path, read_samples):
    source = join_parts(tmp_path / "in.mp4", *[{"container_options": FRAGMENTED}] * 2)
    data = source.read_bytes()
    start = data.rindex(b"ftyp") - 4
    source.write_bytes(data[:start] + data[data.index(b"moof", start) - 4 :])
    frames, _ = read_samples(source, None)
    assert [decode_index(frame.to_rgb(*SIZE)) for frame in frames] == list(range(30))


@pytest.mark.parametrize("index", [0, 1])
def test_truncated_part_is_damage(tmp_path, read_samples, index):
    parts = [
        write_part(tmp_path / "in.mp4", 30, 30 * n, container_options=FRAGMENTED).read_bytes()
        for n in range(2)
    ]
    parts[index] = parts[index][:-100]
    (source := tmp_path / "in.mp4").write_bytes(b"".join(parts))
    with raises_code("corrupt_input", InputError):
        read_samples(source)
    frames, info = read_samples(source, None, salvage=True)
    assert info.lost
    assert decode_index(frames[-1].to_rgb(*SIZE)) > 50


def test_video_continues_through_a_table_change(tmp_path, read_samples, redact_file):
    source = write_part(tmp_path / "in.ts", 50, draw=clips.make_image, audio=None)
    other = write_part(tmp_path / "other.ts", 1).read_bytes()  # its PMT adds an audio track
    packets, tables = (
        [d[i : i + 188] for i in range(0, len(d), 188)] for d in (source.read_bytes(), other)
    )
    is_pmt = lambda packet: packet[1:3] == b"\x50\x00"  # noqa: E731
    middle = next(i for i in range(len(packets) // 5, len(packets)) if packets[i][1:3] == b"\1\0")
    new_pmt = next(filter(is_pmt, tables))
    packets[middle:] = [new_pmt, *(new_pmt if is_pmt(p) else p for p in packets[middle:])]
    expected = clips.read_frames(source)
    source.write_bytes(b"".join(packets))
    assert [frame.time for frame in read_samples(source, None)[0]] == pytest.approx(
        np.arange(50) / 25
    )
    assert np.array_equal(clips.read_frames(redact_file(source)[0]), expected)


def test_later_recording_keeps_its_own_rotation(tmp_path, read_samples, redact_file):
    parts = {"draw": clips.make_image}, {"draw": clips.make_image, "rotation": (90, False)}
    source = join_parts(tmp_path / "in.mp4", *parts, frame_count=3)
    expected = np.rot90(clips.make_image(0, SIZE))
    assert clips.measure_error(read_samples(source, None)[0][3].to_rgb(48, 64), expected) < 6
    written = clips.read_frames(redact_file(source, "0-9@0,0,1,0.5", style="fill")[0])[3]
    assert written[:30].max() < 15
    assert clips.measure_error(written[36:], expected[36:]) < 8


def test_orientation_that_changes_in_band_is_followed(tmp_path, read_samples, redact_file):
    rows, columns = np.indices(SIZE[::-1], np.uint8)
    gradient = np.dstack([rows * 4, columns * 3, rows + columns]) + np.uint8(40)
    with (source := tmp_path / "in.mjpeg").open("wb") as file:
        for orientation in (6, 6, 1, 3):
            exif = Image.Exif()
            exif[Base.Orientation] = orientation
            Image.fromarray(gradient).save(file, "JPEG", exif=exif, quality=95)
    frames, _ = read_samples(source, None)
    output, result = redact_file(source, "0-9@0,0,1,0.25", style="fill", suffix=".mov")
    assert "every frame rotated to the orientation of the first" in result.changed
    written, _ = read_samples(output, None)
    for old, new, turn_count in zip(frames, written, (-1, -1, 0, 2), strict=True):
        expected = np.rot90(gradient, turn_count)
        height, width, _ = expected.shape
        assert clips.measure_error(old.to_rgb(width, height), expected) < 4
        pixels = new.to_rgb(width, height)
        assert pixels[:8].max() < 20
        assert clips.measure_error(pixels[24:], expected[24:]) < 4


def test_packets_without_timestamps_are_written(tmp_path, redact_file):
    data = bytearray(write_part(tmp_path / "in.ts", 15, audio=None).read_bytes())
    offset = [match.start() for match in re.finditer(b"\0\0\1\xe0", data)][7]
    data[offset + 7] = 0  # the PTS and DTS flags of a PES header
    (source := tmp_path / "in.ts").write_bytes(data)
    assert list(map(decode_index, clips.read_frames(redact_file(source)[0]))) == list(range(15))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_unknown_trailer_is_unread(tmp_path, read_samples, redact_file, suffix):
    data = (source := write_part(tmp_path / f"in{suffix}", 5)).read_bytes()
    Image.effect_noise(SIZE, 64).save(image := tmp_path / "a.png")
    for trailer, expected in [(bytes(4096), []), (image.read_bytes(), ["trailing data"])]:
        source.write_bytes(data + trailer)
        assert read_samples(source)[1].unread == redact_file(source)[1].dropped == expected


@pytest.mark.parametrize("mimetype", ["application/octet-stream", "font/ttf"])
def test_attachment_is_identified_by_content(tmp_path, read_samples, redact_file, mimetype):
    video = write_part(tmp_path / "a.mp4", 5)
    options = f"-metadata:s:t mimetype={mimetype} -c copy"
    source = clips.run_ffmpeg("-i", video, "-attach", video, options, tmp_path / "in.mkv")
    output, result = redact_file(source)
    assert read_samples(source)[1].unread == result.dropped == ["attachments"]
    assert b"ftyp" not in output.read_bytes()


def add_video_track(source, output, frame_count, disposition=0):
    """Copy the video of `source`, after a Motion JPEG track of `frame_count` frames."""
    with av.open(source) as old, av.open(output, "w") as new:
        added = new.add_stream("mjpeg", 25, width=SIZE[0], height=SIZE[1], pix_fmt="yuvj420p")
        added.disposition = disposition
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for index in range(frame_count):
            new.mux(added.encode(av.VideoFrame.from_ndarray(draw_index(index, SIZE))))
        for packet in old.demux(video=0):
            packet.stream = stream
            new.mux([packet] if packet.size else [])
    return output


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_thumbnail_track_is_not_the_main_video(tmp_path, redact_file, suffix):
    original = write_part(tmp_path / "a.mp4", 10)
    source = add_video_track(original, tmp_path / f"in{suffix}", 1, Disposition.default)
    output, result = redact_file(source)
    assert (len(clips.read_frames(output)), result.dropped) == (10, ["further video tracks"])


def test_unread_content_is_never_clean(tmp_path):
    original = write_part(tmp_path / "a.mp4", 25)
    assert scan_offline(original).verdict == "clean"
    appended = tmp_path / "appended.ts"
    appended.write_bytes(write_part(appended, 10).read_bytes() + original.read_bytes())
    cover = add_video_track(original, tmp_path / "cover.mp4", 1, Disposition.attached_pic)
    for source, description in [
        (add_video_track(original, tmp_path / "cameras.mkv", 25), "further video tracks"),
        (cover, "cover art"),
        (appended, "a video in the trailer"),
        (write_edits(tmp_path, (0, 0.4, 1)), "frames that the input held but never showed"),
    ]:
        report = vidmod.blur(source, model="offline")
        assert (report.verdict, report.media.unread) == ("unchecked", [description])
        assert description in report.output.dropped


def test_report_of_an_earlier_release_is_completed(tmp_path):
    source = add_video_track(write_part(tmp_path / "a.mp4", 10), tmp_path / "in.mkv", 10)
    report = scan_offline(source)
    report = report.replace(verdict="clean", media=report.media.replace(unread=None))
    assert vidmod.render(source, report).verdict == "unchecked"

    source = join_parts(tmp_path / "in.mp4", {}, {})
    report = scan_offline(source)
    with raises_code("report_mismatch", InputError):  # it scanned only the first recording
        vidmod.render(source, report.replace(media=report.media.replace(unread=None, duration=0.6)))


def insert_box(path, parent_types, offset, old_size, data):
    """Replace `old_size` bytes at `offset` of a final `moov`, and resize the enclosing boxes."""
    content = bytearray(path.read_bytes())
    for box_type in parent_types:
        start = content.rindex(box_type, 0, offset) - 4
        size = int.from_bytes(content[start : start + 4]) + len(data) - old_size
        content[start : start + 4] = size.to_bytes(4)
    content[offset : offset + old_size] = data
    path.write_bytes(content)


def write_edits(directory, *edits):
    """Write 2 s with `edits`, each a start, a duration and a rate, on both tracks."""
    options = {"video_track_timescale": "48000", "movie_timescale": "1000"}
    path = write_part(directory / "edited.mp4", 50, container_options=options)
    original = path.read_bytes()
    for offset in (original.rindex(b"elst") + 8, original.index(b"elst") + 8):
        delay = int.from_bytes(original[offset + 8 : offset + 12])
        entries = b"".join(
            struct.pack(">3i", round(seconds * 1e3), delay + round(start * 48e3), int(rate * 65536))
            for start, seconds, rate in edits
        )
        boxes = [b"moov", b"trak", b"edts", b"elst"]
        insert_box(path, boxes, offset, 16, len(edits).to_bytes(4) + entries)
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("edits", [[(0.2, 0.4, 1), (1.2, 0.4, 1)], [(0.8, 0.8, 1)]])
def test_audio_that_an_edit_list_hides_stays_hidden(tmp_path, redact_file, edits, suffix):
    output, result = redact_file(write_edits(tmp_path, *edits), suffix=suffix)
    assert measure_tone_seconds(output) == pytest.approx(0.8, abs=0.11)
    with av.open(output) as container:
        assert sum(not packet.is_discard for packet in container.demux(audio=0)) < 45
    assert len(clips.read_frames(output)) == 20
    is_listed = "audio or subtitles that the input held but never played" in result.dropped
    assert is_listed == (suffix == ".mkv" or len(edits) > 1)  # MP4 still hides a leading trim


def test_edit_with_another_rate_is_refused(tmp_path, read_samples):
    with raises_code("unsupported_edit_list", InputError):
        read_samples(write_edits(tmp_path, (0, 1, 1), (1, 2, 0.5)))


@pytest.mark.parametrize("degrees", [0, 90])
def test_hide_box_is_relative_to_the_crop(tmp_path, degrees):
    source = write_part(tmp_path / "in.mov", 3, audio=None, rotation=(degrees, False))
    aperture = struct.pack(">I4s8i", 40, b"clap", 32, 1, 48, 1, 16, 1, 0, 1)  # the right half
    boxes = [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"]
    insert_box(source, boxes, source.read_bytes().rindex(b"avcC") - 4, 0, aperture)
    # Either box is the right half of the visible area, as it is stored.
    box = "0,0,1,0.5" if degrees else "0.5,0,1,1"
    report = vidmod.blur(source, detect="none", hide=f"0-1@{box}", style="fill")
    is_filled = clips.read_frames(report.output.path)[0].max((0, 2)) < 15
    assert is_filled[49:].all() and not is_filled[:44].any()
    assert vidmod.scan(report.output.path, detect="none").media.crop == report.media.crop
    assert "crop" in vidmod.blur(source, tmp_path / "a.webm", detect="none").output.dropped


@pytest.mark.parametrize("suffix", [".flv", ".ts"])
def test_audio_that_starts_late_is_kept(tmp_path, redact_file, suffix):
    original = clips.write_video(tmp_path / "a.mp4", 12, size=SIZE, fps=5)
    source = clips.run_ffmpeg(
        "-i", original, "-itsoffset 11 -i", original, "-map 0:v -map 1:a -c copy -t 12",
        "-max_interleave_delta 0", tmp_path / f"in{suffix}",
    )  # fmt: skip
    if suffix == ".flv":  # a recorder receives the audio's configuration with its first packet
        data, offset, tags = source.read_bytes(), 13, []
        while offset < len(data):
            tags.append(
                data[
                    offset : (offset := offset + int.from_bytes(data[offset + 1 : offset + 4]) + 15)
                ]
            )
        configuration, first, *_ = (tag for tag in tags if tag[0] == 8)
        tags = [tag for tag in tags[1:] if tag is not configuration]
        tags.insert(tags.index(first), configuration[:4] + first[4:8] + configuration[8:])
        source.write_bytes(data[:4] + b"\1" + data[5:13] + b"".join(tags))
    output, result = redact_file(source, suffix=".mkv")
    assert (result.dropped, measure_tone_seconds(output)) == ([], pytest.approx(1, abs=0.1))


@pytest.fixture(scope="module")
def changing_stream(tmp_path_factory):
    """A transport stream of one color whose tags, pixel aspect and scan type change midway."""
    path, data = tmp_path_factory.mktemp("changing") / "in.ts", b""
    for filters, options in [
        ("scale=out_color_matrix=bt601", "-colorspace smpte170m"),
        ("scale=out_color_matrix=bt709,setsar=2,setfield=tff", "-colorspace bt709 -flags +ildct"),
    ]:
        source = "-f lavfi -i color=0x20c040:64x48:d=0.6,format=rgb24"
        data += clips.run_ffmpeg(
            source, "-vf", filters, options, "-pix_fmt yuv420p -c:v libx264", path
        ).read_bytes()
    path.write_bytes(data)
    return path


def test_properties_that_change_midway_are_kept(changing_stream, redact_file):
    output, result = redact_file(changing_stream, reencode=True)
    with av.open(output) as container:
        context = container.streams.video[0].codec_context
        frames = [(f, context.sample_aspect_ratio) for f in container.decode(video=0)]
    properties = [(f.colorspace, f.interlaced_frame, aspect) for f, aspect in frames[5::15]]
    assert (properties, result.changed) == ([(6, False, 1), (1, True, 2)], [])


def test_properties_that_a_container_fixes_are_converted(changing_stream, redact_file):
    output, result = redact_file(changing_stream, suffix=".webm")
    for pixels in clips.read_frames(output)[5::15]:
        assert clips.measure_error(pixels, [0x20, 0xC0, 0x40]) < 3
    assert "colors converted to those of the first frame" in result.changed
    assert "every frame given the pixel aspect of the first" in result.changed


@pytest.mark.parametrize(("suffix", "key"), [(".mp4", "name"), (".mkv", "title")])
def test_track_names_are_kept(tmp_path, redact_file, suffix, key):
    original = write_part(tmp_path / "a.mp4", 3)
    source = clips.run_ffmpeg(
        "-i", original, "-c copy -metadata:s:a title=Game", tmp_path / "b.mp4"
    )
    output, result = redact_file(source, suffix=suffix)
    with av.open(output) as container:
        assert (container.streams.audio[0].metadata[key], result.dropped) == ("Game", [])


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts", ".mpg", ".nut", ".avi"])
def test_too_many_tracks_exceed_a_limit(tmp_path, read_samples, suffix):
    source = write_part(tmp_path / f"in{suffix}", 10, codec="mpeg2video", audio="mp2")
    with raises_code("limit_exceeded", InputError):
        read_samples(source, max_streams=1)


def test_output_that_lacks_a_frame_is_not_published(tmp_path, redact_file, monkeypatch):
    source, write_packet = write_part(tmp_path / "in.mkv", 10, audio=None), Muxer.write_packet

    def lose_packet(muxer, track_index, packet):
        if round(packet.pts * packet.time_base * 25) != 9:
            write_packet(muxer, track_index, packet)

    monkeypatch.setattr(Muxer, "write_packet", lose_packet)
    with raises_code("unsupported_container"):
        redact_file(source)
    assert list(tmp_path.iterdir()) == [source]


def test_subtitles_over_muted_audio_are_reported(tmp_path, redact_file):
    (text := tmp_path / "a.srt").write_text("1\n00:00:00,400 --> 00:00:00,800\nwords\n")
    original = write_part(tmp_path / "a.mp4", 40)
    source = clips.run_ffmpeg(
        "-i", original, "-i", text, "-c:s mov_text -c:v copy", tmp_path / "b.mp4"
    )
    for hide, options, expected in [
        ("0.6-1", {"sound": "mute"}, True),
        ("0-0.4", {"sound": "bleep"}, None),
        ("0.3-1", {"style": "cut"}, None),
    ]:
        assert redact_file(source, hide, **options)[1].has_unmuted_subtitles == expected
