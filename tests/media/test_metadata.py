"""Outputs lose GPS coordinates, keep credits and captions, and list any other dropped metadata."""

import struct

import av
import pytest
from PIL import Image, IptcImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from tests import clips
from tests.media.metadata_samples import GPS_TEXT, XMP
from vidmod.media.metadata.coordinates import mask_coordinates

METHODS = {"copied": ([], {}), "spliced": (["0.2-0.3"], {}), "reencoded": ([], {"reencode": True})}
RAW_SUFFIXES = {"libx264": ".h264", "libx265": ".hevc"}


@pytest.mark.parametrize(
    "text",
    [
        GPS_TEXT,
        "[latitude : 59.302] [longtitude : -18.203]",
        "HOME(18.2030,59.3023) GPS (18.2030, 59.3023, 19)",
        "$GPRMC,1,A,5918.302,N,01812.203,E",
        "N59.3023 E18.2030",
        "59°18'30.2\"N 18°12'20.3\"E",
        "+59.3023+018.2030/",
        "https://maps.example/?q=59.3023,18.2030",
        "geo:59.302,18.203",
    ],
)
def test_coordinates_are_masked(text):
    assert len(mask_coordinates(text)) == len(text)
    assert not any(part in mask_coordinates(text) for part in ("59", "302", "203"))


@pytest.mark.parametrize(
    "text",
    ["F/2.8, SS 120.25, H 1.50m", "a long 2.5 hours", r"{\pos(123.4567,89.0123)}Hi", "v58.76.100"],
)
def test_other_numbers_are_not_masked(text):
    assert mask_coordinates(text) == text


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "mov_text"), (".mkv", "srt"), (".mkv", "ass")]
)
def test_subtitle_and_tag_coordinates_are_masked(tmp_path, redact_file, suffix, codec):
    (cues := tmp_path / "a.srt").write_text(
        f"1\n00:00:00,000 --> 00:00:00,300\nISO 100 {GPS_TEXT}\n"
    )
    video = clips.write_video(
        tmp_path / "plain.mp4", 0.4, metadata={"comment": "At 59.3023, 18.2030"}
    )
    source = clips.run_ffmpeg(
        "-i", video, "-i", cues, "-c copy -c:s", codec, tmp_path / f"in{suffix}"
    )
    output, result = redact_file(source)
    assert result.dropped == ["location"]
    assert b"59.3023" not in output.read_bytes()
    assert b"ISO 100 [latitude: **.******]" in clips.read_packets(output, "subtitles")[0]
    assert redact_file(source, keep_location=True)[0].read_bytes().count(b"59.3023") == 2


def write_video_with_sei(directory, codec, message):
    raw = clips.write_video(
        directory / f"a{RAW_SUFFIXES[codec]}", 0.6, codec=codec, params="bframes=0", audio=None
    )
    with_sei = clips.insert_sei(raw, raw.with_stem("b"), message)
    return clips.run_ffmpeg("-i", with_sei, "-c copy", directory / "in.mp4")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("codec", RAW_SUFFIXES)
@pytest.mark.parametrize(
    ("data", "expected_prefix"),
    [(GPS_TEXT.encode(), "location"), (struct.pack("<2d", 59.3023, 18.203), "private data")],
    ids=["text", "binary"],
)
def test_unregistered_sei_is_dropped(tmp_path, redact_file, codec, method, data, expected_prefix):
    source = write_video_with_sei(tmp_path, codec, lambda index: (5, b"0123456789abcdef" + data))
    spans, options = METHODS[method]
    output, result = redact_file(source, *spans, **options)
    assert result.method == method
    assert [entry[: len(expected_prefix)] for entry in result.dropped] == [expected_prefix]
    assert data not in output.read_bytes()
    assert len(clips.read_frames(output)) == 15
    assert data in redact_file(source, keep_location=True)[0].read_bytes()


@pytest.mark.parametrize("method", METHODS)
def test_mjpeg_frames_keep_only_exif_orientation(tmp_path, redact_file, read_samples, method):
    exif = Image.Exif()
    exif[Base.Orientation], exif[IFD.GPSInfo] = 6, {GPS.GPSAreaInformation: b"Stockholm"}
    with (raw := tmp_path / "in.mjpeg").open("wb") as file:
        for index in range(12):
            Image.fromarray(clips.make_image(index)).save(file, "JPEG", exif=exif, comment=GPS_TEXT)
    spans, options = METHODS[method]
    output, result = redact_file(raw, *spans, suffix=".mov", **options)
    assert (result.method, result.dropped) == (method, ["location"])
    assert not any(secret in output.read_bytes() for secret in (b"Stockholm", b"59.3023"))
    assert read_samples(output)[1].width == read_samples(raw)[1].width == 120


@pytest.mark.parametrize("codec", RAW_SUFFIXES)
def test_closed_captions_are_kept_or_listed_as_dropped(tmp_path, redact_file, codec):
    def read_captions(path):
        with av.open(path) as container:
            return [bytes(frame.side_data["A53_CC"]) for frame in container.decode(video=0)]

    source = write_video_with_sei(
        tmp_path, codec, lambda n: (4, b"\xb5\0\x31GA94\3\x41\xff\xfcH" + bytes([65 + n, 255]))
    )
    assert len(set(read_captions(source))) == 15
    for method, (spans, options) in METHODS.items():
        output, result = redact_file(source, *spans, **options)
        assert (result.method, result.dropped) == (method, [])
        assert read_captions(output) == read_captions(source)
    assert read_captions(redact_file(source, suffix=".mpg")[0]) == read_captions(source)
    assert redact_file(source, suffix=".webm")[1].dropped == ["closed captions"]


def test_video_tags_are_kept_or_listed_as_dropped(tmp_path, redact_file):
    tags = {"copyright": "© Agency", "credits": "Renée", "title": "News"}
    source = clips.write_video(tmp_path / "in.mkv", 0.2, metadata=tags, rotation=(90, False))
    for suffix in (".mkv", ".mp4", ".mov"):
        output, result = redact_file(source, "0-1", suffix=suffix)
        with av.open(output) as container:
            assert {k.lower(): v for k, v in container.metadata.items()}.items() >= tags.items()
        assert result.dropped == []
    assert redact_file(source, suffix=".ts")[1].dropped == [
        "rotation",
        "tags (copyright, credits, title)",
    ]


def test_video_xmp_credits_become_tags(tmp_path, redact_file):
    source = clips.write_video(tmp_path / "in.mp4", 0.2)
    box = b"uuid" + bytes.fromhex("be7acfcb97a942e89c71999491e3afac") + XMP
    source.write_bytes(source.read_bytes() + (len(box) + 4).to_bytes(4) + box)
    output, result = redact_file(source)
    assert result.dropped == ["XMP"]
    with av.open(output) as container:
        assert container.metadata["artist"] == "Renée"


def read_xmp(path):
    if path.suffix == ".heic":
        return pytest.importorskip("pillow_heif").open_heif(path).info["xmp"]
    return Image.open(path).info["xmp"]


@pytest.mark.parametrize("spans", [[], ["0-1"]], ids=["clean", "flagged"])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".avif", ".heic", ".tif"])
def test_image_credits_and_projection_are_kept(tmp_path, redact_file, suffix, spans):
    fields = {92: b"Main Street", 110: b"Agency", 116: b"\xa9 Owner", 120: GPS_TEXT.encode()}
    iptc = b"".join(struct.pack(">3BH", 0x1C, 2, n, len(v)) + v for n, v in fields.items())
    payload = b"Photoshop 3.0\0" + b"8BIM\4\4\0\0" + len(iptc).to_bytes(4) + iptc
    extra = b"\xff\xed" + (len(payload) + 2).to_bytes(2) + payload
    Image.fromarray(clips.make_image()).save(source := tmp_path / "in.jpg", xmp=XMP, extra=extra)

    converted, result = redact_file(source, *spans, suffix=suffix)
    assert result.dropped == ["location", "XMP other than credits", "IPTC other than credits"]
    output, second_result = redact_file(converted, *spans)
    assert second_result.dropped == []
    kept = read_xmp(output)
    if suffix == ".jpg":
        kept += b" ".join(IptcImagePlugin.getiptcinfo(Image.open(output)).values())
    assert all(text in kept.decode() for text in ("Renée", "equirectangular", "Agency", "© Owner"))
    assert not any(
        s in output.read_bytes() for s in (b"secret", b"59,18", b"59.30", b"Main Street")
    )


def test_png_text_is_kept_and_description_coordinates_are_masked(tmp_path, redact_file):
    (texts := PngImagePlugin.PngInfo()).add_text("Copyright", "© Owner")
    (exif := Image.Exif())[Base.ImageDescription] = f"A street {GPS_TEXT}"
    Image.fromarray(clips.make_image()).save(
        source := tmp_path / "in.png", pnginfo=texts, exif=exif
    )
    output, result = redact_file(source, "0-1")
    assert result.dropped == ["location"]
    assert Image.open(output).info["Copyright"] == "© Owner"
    assert (
        Image.open(output).getexif()[Base.ImageDescription]
        == f"A street {mask_coordinates(GPS_TEXT)}"
    )
    assert "credits" in redact_file(source, suffix=".gif")[1].dropped
