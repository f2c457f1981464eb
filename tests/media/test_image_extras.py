"""Image files that hold more than their displayed frames, camera raw, and high-depth animations."""

import struct
from io import BytesIO

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageSequence
from PIL.ExifTags import Base

from tests import clips
from tests.assertions import raises_code

NOISE = np.random.default_rng(0).bytes(2000)
FORMATS = ["JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF", "AVIF", "HEIF"]


def encode_image(format, index=0, size=(96, 64), **settings):
    image, file = Image.fromarray(clips.make_image(index, size)), BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, **settings)
    else:
        image.save(file, format, **settings)
    return file.getvalue()


def encode_pair(format, **settings):
    second = Image.fromarray(clips.make_image(9, (96, 64)))
    return encode_image(format, save_all=True, append_images=[second], **settings)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.mp4"
    return clips.write_video(path, 0.4, audio=None).read_bytes()


@pytest.fixture
def process_file(tmp_path, read_samples, redact_file):
    """Return a function that returns a file's `media.unread`, `output.dropped` and output."""

    def run(data):
        (source := tmp_path / "in.img").write_bytes(data)
        output, result = redact_file(source)
        return read_samples(source)[1].unread, result.dropped, output.read_bytes()

    return run


@pytest.mark.parametrize("format", FORMATS)
def test_trailer_is_dropped_and_listed(process_file, video, format):
    image = encode_image(format)
    assert process_file(image)[:2] == (None, [])
    for trailer, description in [(video, "embedded video"), (NOISE, "trailing data")]:
        unread, dropped, output = process_file(image + trailer)
        assert unread == dropped == [description]
        assert trailer[-200:] not in output


def test_values_after_last_tiff_directory_are_no_trailer(process_file):
    data = encode_image("TIFF", compression="tiff_lzw", icc_profile=NOISE)
    assert data.endswith(NOISE)
    assert process_file(data)[:2] == (None, [])


def test_short_trailer_is_dropped_but_not_unread(process_file):
    assert process_file(encode_image("JPEG") + b"Image_UTC_Data")[:2] == (None, ["trailing data"])


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("separator", [b"", b"\0\0\x01\x0a\x0e\0\0\0Motion_Panorama_MP4_000"])
def test_jpeg_without_end_marker_before_video(process_file, video, separator, progressive):
    image = encode_image("JPEG", progressive=progressive)
    unread, dropped, output = process_file(image[:-2] + separator + video + b"\xff\xd9")
    assert unread == dropped == ["embedded video"]
    assert b"ftyp" not in output
    assert b"Motion" not in output
    assert clips.measure_error(*(np.array(Image.open(BytesIO(d))) for d in (image, output))) < 2


def test_truncated_jpeg_before_video_is_refused(process_file, video):
    with raises_code("corrupt_input"):
        process_file(encode_image("JPEG")[:-300] + video)


def test_appended_jpeg_is_unread_unless_auxiliary(process_file):
    assert process_file(encode_pair("MPO"))[:2] == (["further pictures"],) * 2
    hdr_photo = encode_pair("MPO", xmp=b"http://ns.adobe.com/hdr-gain-map/1.0/")
    assert process_file(hdr_photo)[:2] == (None, ["XMP", "gain or depth maps"])
    assert process_file(encode_image("JPEG") + hdr_photo)[:2] == (["further pictures"],) * 2


def test_further_heif_items_are_unread(process_file):
    assert process_file(encode_image("HEIF", thumbnails=[32]))[:2] == (None, ["thumbnail"])
    burst = pillow_heif.from_pillow(Image.fromarray(clips.make_image()))
    burst.add_from_pillow(Image.fromarray(clips.make_image(9)))
    burst.save(file := BytesIO())
    assert process_file(file.getvalue())[:2] == (["further pictures"],) * 2


def test_apng_default_image_is_unread(process_file):
    frames = [Image.fromarray(clips.make_image(index, (96, 64))) for index in (9, 18)]
    data = encode_image("PNG", save_all=True, append_images=frames, default_image=True)
    assert process_file(data)[:2] == (["further pictures"],) * 2


def test_avif_with_item_and_track(process_file):
    animation = encode_pair("AVIF", duration=100)
    assert process_file(animation)[:2] == (None, [])
    assert process_file(animation[:8] + b"avif" + animation[12:])[:2] == (["image sequence"],) * 2

    # Point the primary item's only extent at the data of another image.
    other_payload = encode_image("AVIF", 30).partition(b"mdat")[2]
    data = bytearray(animation + struct.pack(">I4s", len(other_payload) + 8, b"mdat"))
    struct.pack_into(">2I", data, data.find(b"iloc") + 18, len(data), len(other_payload))
    assert process_file(data + other_payload)[:2] == (["further pictures"],) * 2


def test_heic_with_item_and_track(process_file, video):
    start = video.find(b"moov") - 4
    moov = video[start : start + int.from_bytes(video[start : start + 4])]
    assert process_file(encode_image("HEIF") + moov)[:2] == (["image sequence"],) * 2


def test_heif_without_items_is_a_video(tmp_path, read_samples, redact_file):
    original = clips.write_video(tmp_path / "a.mp4", 0.4, codec="libx265", audio=None).read_bytes()
    data = original.replace(b"ftypisom", b"ftypmsf1").replace(b"\0vide", b"\0pict")
    (source := tmp_path / "in.heic").write_bytes(data)
    frames, info = read_samples(source, None)
    assert (len(frames), info.kind, info.unread) == (10, "video", [])
    output, _ = redact_file(source, "0-0.2", style="fill", suffix=".mp4")
    assert [frame.max() < 15 for frame in clips.read_frames(output)] == [True] * 5 + [False] * 5


def test_camera_raw_is_refused(process_file):
    def encode_with_sub_image(photometric):
        data = encode_image("TIFF", tiffinfo={Base.SubIFDs: 30_000}).ljust(30_000, b"\0")
        return data + struct.pack("<3H3I", 1, Base.PhotometricInterpretation, 3, 1, photometric, 0)

    dng = encode_image("TIFF", tiffinfo={Base.DNGVersion: b"\1\4\0\0"})
    for data in (dng, encode_with_sub_image(32803), b"\0\0\0\x18ftypcrx " + NOISE):
        with raises_code("camera_raw"):
            process_file(data)
    assert process_file(encode_with_sub_image(2))[0] == ["further pictures"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", "-pix_fmt rgb48be -f apng"),
        ("a.png", "-pix_fmt rgba64be -f apng"),
        ("a.png", "-pix_fmt gray16be -f apng"),
        ("a.avif", "-pix_fmt yuv420p10le -c:v libaom-av1 -usage realtime -cpu-used 8"),
    ],
)
def test_high_depth_animation_keeps_timing_and_depth(tmp_path, redact_file, name, options):
    pattern = "-f lavfi -i testsrc=96x64,hue=s=0.3 -frames:v 4"
    source = clips.run_ffmpeg(f"{pattern} {options}", tmp_path / name)
    output, result = redact_file(source, "0.04-0.08", style="fill", color="#000000")
    assert result.dropped == []
    durations = []
    with Image.open(output) as image:
        for frame in ImageSequence.Iterator(image):
            frame.load()
            durations.append(frame.info["duration"])
    assert durations == [40] * 4
    assert cv2.imreadanimation(output)[1].frames[0].dtype == np.uint16

    def read_pixels(path):
        if path.suffix == ".avif":
            return np.array([np.array(each) for each in ImageSequence.Iterator(Image.open(path))])
        return np.array(clips.read_frames(path))

    before, after = read_pixels(source), read_pixels(output)
    assert after[1].max() < 3
    assert clips.measure_error(before[[0, 2, 3]], after[[0, 2, 3]]) < (0.01 if "png" in name else 4)
