"""Fuzzes the hand-written parsers, which must return a result or raise `ValueError`.

Set VIDMOD_FUZZ_SECONDS to run each test for at least that much CPU time.
"""

import os
import random
import time
from contextlib import suppress
from fractions import Fraction
from io import BytesIO
from itertools import count

import av
import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from tests import clips
from tests.media.metadata_samples import GPS_TEXT, XMP
from vidmod.errors import InputError, OutputError
from vidmod.media.codecs.registry import BITSTREAMS
from vidmod.media.images import repack
from vidmod.media.images.metadata import ImageMetadata
from vidmod.media.metadata import xmp_iptc
from vidmod.media.metadata.coordinates import mask_coordinate_bytes
from vidmod.media.packets import make_packet
from vidmod.media.read.decode import VideoStreamInfo
from vidmod.media.read.demux import Demuxer
from vidmod.media.syntax import ebml, hvcc, jpeg, mp4, mpegts, nal
from vidmod.media.write import header_patches
from vidmod.options.models import DEFAULT_LIMITS

FUZZ_SECONDS = float(os.environ.get("VIDMOD_FUZZ_SECONDS", 0))
EDGE_CASES = [
    b"\0",
    b"\1",
    b"\xff",
    b"\0\0\1",
    b"\0\0\3",
    bytes(4),
    b"\xff" * 8,
    b"\x7f\xff",
    b"\x80",
]


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        offset = rng.randrange(min(len(data), rng.choice([12, 64, 400, 10**9])) + 1)
        offset = len(data) - offset if rng.random() < 0.2 else offset
        new = rng.choice([rng.choice(EDGE_CASES), rng.randbytes(1), data[rng.randrange(99) :][:30]])
        data[offset : offset + rng.choice([len(new), len(new), 0, 9, 10**9])] = new
    return bytes(data)


def iter_rngs(min_count=300):
    start = time.process_time()
    for seed in count():
        if seed >= min_count and time.process_time() - start >= FUZZ_SECONDS:
            return
        yield random.Random(seed)


def make_photo(format):
    exif = Image.Exif()
    exif[Base.Orientation], exif[Base.Artist] = 6, "Someone"
    exif[IFD.GPSInfo], exif[IFD.Exif] = {GPS.GPSAltitude: 3}, {Base.UserComment: b"Hello"}
    extra = jpeg.build_segment(jpeg.APP13, xmp_iptc.build_iptc_segment({80: ["A"], 92: ["B"]}))
    image = Image.fromarray(clips.make_image(size=(16, 16)))
    image.save(file := BytesIO(), format, exif=exif, xmp=XMP, extra=extra, comment=GPS_TEXT)
    return file.getvalue()


@pytest.mark.parametrize("codec", ["libx264", "libx265", "libsvtav1", "mjpeg"])
def test_fuzz_extradata_and_packets(tmp_path, codec):
    pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
    path = clips.write_video(tmp_path / "a.mp4", 0.12, size=(64, 64), codec=codec, pix_fmt=pix_fmt)
    with Demuxer(path, DEFAULT_LIMITS) as demuxer:
        track, extradata = (
            VideoStreamInfo.from_demuxer(demuxer),
            demuxer.video.codec_context.extradata or b"",
        )
    packets = [make_photo("JPEG")] if codec == "mjpeg" else clips.read_packets(path)
    # The encoder's extradata is trusted, so it is not mutated.
    valid = BITSTREAMS[track.codec](track, extradata)
    new = (
        nal.ANNEX_B.join(valid.SYNTAX.parse_extradata(extradata))
        if codec.startswith("libx")
        else b""
    )
    for rng in iter_rngs():
        hvcc.count_temporal_layers(corrupt := mutate_bytes(extradata, rng))
        bitstream = BITSTREAMS[track.codec](track, corrupt)
        packet = make_packet(data := mutate_bytes(rng.choice(packets), rng) or b"\0")
        packet.is_keyframe, packet.time_base = True, track.time_base
        try:
            bitstream.inspect_packet(packet)
        except ValueError:  # only this method may reject a packet, which fails the file
            continue
        scrubbed = bitstream.scrub_payload(data)
        assert bitstream.scrub_payload(scrubbed) == scrubbed
        if not bitstream.get_reencode_reason("mp4"):
            bitstream.merge_extradata(new)
            bitstream.record_replaced(packet)
            bitstream.adapt_copied(bitstream.adapt_open_keyframe(packet))


def test_mjpeg_exif_with_empty_value_is_zeroed():
    exif = bytes.fromhex(
        "4578696600004d4d002a000000080004011200030000ffffffffffffffff0001"
        "00060000013b000200000069000400000001000000468825000400000001000400000001"
    )
    frame = jpeg.START + jpeg.build_segment(jpeg.APP1, exif) + jpeg.END
    assert BITSTREAMS["mjpeg"](None, b"").scrub_payload(frame) == frame.replace(
        exif, bytes(len(exif))
    )


def test_sei_messages_round_trip():
    for rng in iter_rngs():
        parts = [
            (
                rng.choice([0, 5, 128, 255, 300]),
                b"".join(rng.choices(EDGE_CASES, k=rng.randrange(99))),
            )
            for _ in range(rng.randrange(1, 4))
        ]
        payload = nal.build_sei(parts)
        assert not any(code in payload for code in (b"\0\0\0", b"\0\0\1", b"\0\0\2"))
        assert list(nal.parse_sei(payload)) == parts


def test_fuzz_mp4_boxes(tmp_path):
    data = clips.write_video(tmp_path / "a.mp4", 0.04, size=(16, 16)).read_bytes()
    data = data[data.index(b"moov") - 4 :].replace(b"esds", b"SA3D")
    assert header_patches.find_ambisonic_boxes(data)[0][4:8] == b"SA3D"
    for rng in iter_rngs():
        for box in header_patches.find_ambisonic_boxes(mutate_bytes(data, rng)):
            assert len(box) == int.from_bytes(box[:4])


def test_fuzz_ebml_elements(tmp_path):
    data = clips.write_video(tmp_path / "a.mkv", 0.04, size=(16, 16)).read_bytes()[:256]
    for rng in iter_rngs():
        head = mutate_bytes(data, rng)
        assert len(list(ebml.iter_elements(head, (0, len(head))))) <= len(head)
        parts = [(ebml.NAME, bytes(rng.choice([1, 126, 127, 128, 16_382, 16_383]))) for _ in "ab"]
        joined = ebml.build_elements(parts)
        assert [
            (id, joined[a:b]) for id, (a, b) in ebml.iter_elements(joined, (0, len(joined)))
        ] == parts


def test_pixel_aspect_patch_with_random_title(tmp_path):
    source = clips.write_video(tmp_path / "a.mkv", 0.04, size=(16, 16), audio=None)
    for rng in iter_rngs(30):
        title, aspect = (
            "é" * rng.randrange(200),
            Fraction(rng.randint(1, 99), rng.randint(9, 40)),
        )
        path = tmp_path / "b.mkv"
        with av.open(source) as old, av.open(path, "w", None, {"write_crc32": "0"}) as new:
            stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
            stream.metadata["title"] = title + header_patches.TITLE_PADDING
            (packet := next(old.demux())).stream = stream
            new.mux(packet)
        header_patches.set_pixel_aspect(path, 16, 16, aspect)
        with av.open(path) as container:
            video = container.streams.video[0]
            assert (video.sample_aspect_ratio, video.metadata.get("title", "")) == (aspect, title)


def test_fuzz_transport_stream_packets(tmp_path):
    data = clips.write_video(tmp_path / "a.ts", 0.4, size=(32, 32)).read_bytes()
    assert list(mpegts.find_gaps(data, (0, len(data)), 256)) == []
    for rng in iter_rngs():
        corrupt = mutate_bytes(data, rng)
        span = 0, len(corrupt)
        assert all(0 <= offset <= len(corrupt) for offset in mpegts.find_gaps(corrupt, span, 256))
        assert all(pid <= mpegts.NULL_PID for pid in mpegts.find_video_pids(corrupt, span))
        assert mpegts.split_programs(corrupt) == [(span,)]  # a damaged table is ignored


def test_fuzz_joined_mp4_files(tmp_path):
    options = {"movflags": "frag_keyframe+empty_moov"}
    path = clips.write_video(tmp_path / "a.mp4", 0.1, size=(32, 32), container_options=options)
    for rng in iter_rngs():
        corrupt = mutate_bytes(path.read_bytes() * 2, rng)
        spans = [ranges[-1] for ranges in mp4.split_recordings(corrupt)]
        assert sum(end - start for start, end in spans) == len(corrupt)
        assert not mp4.has_speed_edit(corrupt)


@pytest.mark.parametrize("format", repack.REPACKERS)
def test_fuzz_image_repackers(format):
    data, empty_metadata = make_photo(format), ImageMetadata(Image.Exif(), b"", b"", {}, [])
    for rng in iter_rngs():
        jpeg.is_motion_jpeg(corrupt := mutate_bytes(data, rng))
        with suppress(ValueError):
            assert len(repack.REPACKERS[format](corrupt, empty_metadata)) <= len(corrupt) + 40


def test_fuzz_coordinates_xmp_and_iptc():
    iptc = xmp_iptc.build_iptc_segment({80: ["A"], 120: [GPS_TEXT]})[26:]
    for rng in iter_rngs():
        assert len(mask_coordinate_bytes(text := mutate_bytes(GPS_TEXT.encode(), rng))) == len(text)
        xmp = xmp_iptc.Xmp.from_packet(mutate_bytes(XMP, rng))
        for number, values in xmp_iptc.parse_iptc(mutate_bytes(iptc, rng)).items():
            xmp.add_property(xmp_iptc.IPTC_FIELDS.get(number, xmp_iptc.DC + "title"), values)
        assert xmp_iptc.Xmp.from_packet(xmp.to_packet()).properties.keys() == xmp.properties.keys()


@pytest.mark.parametrize("format", repack.REPACKERS)
def test_copy_of_mutated_image_keeps_pixels(tmp_path, read_samples, redact_file, format):
    data, path = make_photo(format), tmp_path / f"a.{format.lower()}"
    for rng in iter_rngs(60):
        path.write_bytes(mutate_bytes(data, rng))
        try:
            before = read_samples(path, None, max_pixels=10**6)[0]
            output, result = redact_file(path, max_pixels=10**6)
        except InputError, OutputError:
            continue
        after = read_samples(output, None)[0]
        if result.method == "copied":
            assert np.array_equal(
                *([f.to_rgb(16, 16) for f in frames] for frames in (before, after))
            )
