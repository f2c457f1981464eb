from io import BytesIO

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageOps, ImageSequence
from PIL.ExifTags import GPS, IFD, Base

from tests import clips
from tests.assertions import raises_code
from vidmod.errors import OutputError
from vidmod.media.alpha import flatten_alpha

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
HIDE, LEFT, RIGHT = "0-9@0,0,0.5,1", (0, 0, 0.45, 1), (0.6, 0, 1, 1)
STILLS = [".jpg", ".png", ".webp", ".tif", ".avif", ".heic"]


def save_image(image, path, **settings):
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, quality=90, **settings)
    else:
        image.save(path, **({} if path.suffix == ".tif" else {"quality": 95}) | settings)
    return path


def load_image(path):
    data = path.read_bytes()
    return (
        pillow_heif.open_heif(path).to_pillow()
        if b"ftyphei" in data[:16]
        else Image.open(BytesIO(data))
    )


def read_displayed(path):
    return np.array(ImageOps.exif_transpose(load_image(path)).convert("RGB"))


def assert_left_is_redacted(before, after, tolerance=4):
    assert after.shape == before.shape
    assert clips.measure_detail(after, LEFT) < 2.5
    assert (
        clips.measure_error(clips.crop_image(before, RIGHT), clips.crop_image(after, RIGHT))
        <= tolerance
    )


def make_exif(**tags):
    block = Image.Exif()
    block.update({Base[name]: value for name, value in tags.items()})
    return block


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", STILLS)
def test_a_still_keeps_its_format_orientation_and_profile(
    tmp_path, read_samples, redact_file, suffix, orientation
):
    image, tags = (
        Image.fromarray(clips.make_image(size=(96, 64))),
        make_exif(Orientation=orientation).tobytes(),
    )
    source = save_image(image, tmp_path / f"in{suffix}", exif=tags, icc_profile=PROFILE)
    upright = read_displayed(source)
    assert upright.shape[0] == (96 if orientation > 4 else 64)
    (frame,), info = read_samples(source)
    assert (info.kind, info.duration, frame.time) == ("image", 1, 0)
    assert frame.size == (info.width, info.height) == upright.shape[1::-1]
    assert clips.measure_error(frame.to_rgb(*frame.size), upright) < 1

    output, _ = redact_file(source, HIDE)
    assert (load_image(output).format, load_image(output).info["icc_profile"]) == (
        load_image(source).format,
        PROFILE,
    )
    assert_left_is_redacted(upright, read_displayed(output))


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *[(suffix, "RGBA") for suffix in STILLS[1:]],
        *[(".jpg", "L"), (".jpg", "CMYK"), (".tif", "CMYK"), (".png", "LA"), (".png", "L")],
    ],
)
def test_channels_are_kept(tmp_path, redact_file, suffix, mode):
    image = Image.fromarray(clips.make_image()).convert(mode)
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda v: max(v, 9)))
    source = save_image(image, tmp_path / f"in{suffix}")
    output, _ = redact_file(source, HIDE)
    assert load_image(output).mode == mode
    assert_left_is_redacted(read_displayed(source), read_displayed(output))
    if "A" in mode:
        alphas = (np.array(load_image(path).getchannel("A")) for path in (output, source))
        assert clips.measure_error(*(clips.crop_image(alpha, RIGHT) for alpha in alphas)) < 1
    filled = read_displayed(redact_file(source, HIDE, style="fill", color="#c0c0c0")[0])
    assert clips.measure_error(clips.crop_image(filled, LEFT), 0xC0) < 2


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("suffix", "bits"), [(".png", 16), (".tif", 16), (".avif", 10)])
def test_depth_is_kept(tmp_path, read_samples, redact_file, suffix, bits, channels):
    rgb = clips.make_image()
    uint8 = {
        1: rgb[..., 1],
        3: rgb[..., ::-1],
        4: np.dstack([rgb[..., ::-1], rgb[..., 1] // 9 + 200]),
    }[channels]
    deep = uint8.astype(np.uint16) << (bits - 8) | 1
    source = tmp_path / f"in{suffix}"
    options = [cv2.IMWRITE_AVIF_DEPTH, 10, cv2.IMWRITE_AVIF_QUALITY, 98]
    cv2.imwrite(source, deep, options if bits == 10 else [])
    sample = read_samples(source)[0][0].to_rgb(160, 120)
    expected = flatten_alpha(rgb, uint8[..., 3]) if channels == 4 else rgb
    assert clips.measure_error(sample, expected if channels > 1 else rgb[..., 1:2]) < 3

    after = cv2.imread(redact_file(source, HIDE)[0], cv2.IMREAD_UNCHANGED)
    assert (after.dtype, after.shape) == (deep.dtype, deep.shape)
    assert clips.measure_error(clips.crop_image(after, RIGHT), clips.crop_image(deep, RIGHT)) <= (
        0 if bits == 16 else 12
    )
    assert (
        clips.measure_detail(
            (np.atleast_3d(after)[..., [0, 0, 0]] >> (bits - 8)).astype(np.uint8), LEFT
        )
        < 2
    )


def test_10_bit_heic_keeps_depth_and_transfer_function(tmp_path, redact_file):
    source, deep = tmp_path / "in.heic", clips.make_image().astype(np.uint16) * 257
    color = {"color_primaries": 9, "transfer_characteristics": 18, "matrix_coefficients": 9}
    pillow_heif.encode("RGB;16", (160, 120), deep.tobytes(), source, quality=90, **color)
    output, _ = redact_file(source, HIDE)
    before, after = (pillow_heif.open_heif(p, convert_hdr_to_8bit=False) for p in (source, output))
    assert after.info["bit_depth"] == 10
    assert after.info["nclx_profile"] == before.info["nclx_profile"]
    assert_left_is_redacted(read_displayed(source), read_displayed(output))


@pytest.mark.parametrize("suffix", [".gif", ".webp", ".png", ".avif"])
def test_an_animation_keeps_its_timing(tmp_path, read_samples, redact_file, suffix):
    first, *rest = (Image.fromarray(clips.make_image(5 * n)) for n in range(6))
    delays = [60, 140, 300, 60, 140, 300]
    source = save_image(
        first, tmp_path / f"in{suffix}", save_all=True, append_images=rest, duration=delays, loop=3
    )
    frames, info = read_samples(source, None)
    assert [frame.time for frame in frames] == pytest.approx([0, 0.06, 0.2, 0.5, 0.56, 0.7])
    assert info.duration == 1

    def iter_frames(path):
        for page in ImageSequence.Iterator(load_image(path)):
            yield np.array(page.convert("RGB")), page.info["duration"], page.info.get("loop")

    output, _ = redact_file(source, "0.3-0.55@0,0,0.5,1")
    for n, (old, new) in enumerate(zip(iter_frames(source), iter_frames(output), strict=True)):
        assert new[1:] == old[1:]
        if n in (2, 3):
            assert_left_is_redacted(old[0], new[0])
        else:
            assert clips.measure_error(old[0], new[0]) < 4
    with raises_code("single_frame_format", OutputError):
        redact_file(source, suffix=".jpg")


def test_gif_keeps_per_frame_transparency(tmp_path, redact_file):
    images = [Image.fromarray(clips.make_image(5 * n)).quantize(250) for n in range(3)]
    for n, image in enumerate(images):
        image.paste(255, (100, 30 * n, 140, 30 * n + 20))
        image.putpalette(bytes(image.getpalette()).ljust(768, b"\0"))
    settings = {"transparency": 255, "disposal": 2, "duration": 100}
    source = save_image(
        images[0], tmp_path / "in.gif", save_all=True, append_images=images[1:], **settings
    )
    output, _ = redact_file(source, "0.1-0.2@0,0,0.5,1")
    before, after = (
        [np.array(page.convert("RGBA")) for page in ImageSequence.Iterator(load_image(path))]
        for path in (source, output)
    )
    for n, (old, new) in enumerate(zip(before, after, strict=True)):
        assert (old[..., 3] == 0).sum() == 800
        assert (new[..., 3] == old[..., 3]).all()
        is_opaque = old[..., 3] > 0
        assert (clips.measure_error(old[is_opaque], new[is_opaque]) < 1) == (n != 1)


@pytest.mark.parametrize("deep", [False, True])
def test_every_page_of_a_tiff_is_scanned_and_kept(tmp_path, read_samples, redact_file, deep):
    frames = [
        clips.make_image(size=size) * (np.uint16(257) if deep else 1)
        for size in [(160, 120), (80, 96)]
    ]
    cv2.imwritemulti(source := tmp_path / "in.tif", frames)
    assert [(f.time, f.size) for f in read_samples(source)[0]] == [(0, (160, 120)), (1, (80, 96))]
    _, (first, second) = cv2.imreadmulti(
        redact_file(source, "1-2", style="fill")[0], flags=cv2.IMREAD_UNCHANGED
    )
    assert (first == frames[0]).all()
    assert second.shape == frames[1].shape
    assert not second.any()


@pytest.mark.parametrize("after", [*STILLS, ".gif", ".bmp"])
@pytest.mark.parametrize(("before", "mode"), [(".jpg", "CMYK"), (".png", "RGBA"), (".png", "L")])
def test_another_extension_converts(tmp_path, redact_file, before, mode, after):
    image = Image.fromarray(clips.make_image()).convert(mode)
    source = save_image(image, tmp_path / f"in{before}", exif=make_exif(Orientation=6))
    output, _ = redact_file(source, HIDE, suffix=after)
    assert load_image(output).format == Image.registered_extensions().get(after)
    assert_left_is_redacted(read_displayed(source), read_displayed(output), tolerance=6)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".gif"])
@pytest.mark.parametrize("ranges", [[], [HIDE]], ids=["clean", "flagged"])
def test_embedded_previews_are_dropped(tmp_path, redact_file, suffix, ranges):
    secret = np.random.default_rng(0).bytes(300)
    tags = make_exif(Make="Acme", Orientation=3)
    tags[IFD.Exif] = {Base.MakerNote: secret, Base.DateTimeOriginal: "2024:05:01 12:00:00"}
    image = Image.fromarray(clips.make_image())
    # A thumbnail follows the tags; a motion photo's video follows the image.
    source = save_image(
        image, tmp_path / f"in{suffix}", exif=tags.tobytes() + secret, xmp=secret, comment=secret
    )
    source.write_bytes(source.read_bytes() + secret)

    output, result = redact_file(source, *ranges)
    assert secret[:40] not in output.read_bytes()
    if not ranges:
        assert result.method == "copied"
        assert (read_displayed(output) == read_displayed(source)).all()
    if suffix != ".gif":
        kept = load_image(output).getexif()
        assert kept[Base.Make] == "Acme"
        assert kept.get_ifd(IFD.Exif) == {Base.DateTimeOriginal: "2024:05:01 12:00:00"}


def test_secondary_images_are_dropped(tmp_path, redact_file):
    image = Image.fromarray(clips.make_image())
    image.save(stereo := tmp_path / "stereo.jpg", "MPO", save_all=True, append_images=[image])
    output, result = redact_file(stereo)
    assert (load_image(stereo).format, load_image(output).format) == ("MPO", "JPEG")
    assert output.read_bytes().count(b"\xff\xd8\xff") == 1
    assert result.dropped == ["further pictures"]

    burst = pillow_heif.from_pillow(image)
    burst.add_from_pillow(image)
    burst.save(tmp_path / "burst.heic", thumbnails=[64])
    output, result = redact_file(tmp_path / "burst.heic")
    assert [image.info["thumbnails"] for image in pillow_heif.open_heif(output)] == [[]]
    assert result.dropped == ["thumbnail", "further pictures"]

    frames = [Image.fromarray(clips.make_image(n)) for n in (9, 18)]
    image.save(tmp_path / "poster.png", save_all=True, append_images=frames, default_image=True)
    animation = load_image(redact_file(tmp_path / "poster.png")[0])
    assert (animation.n_frames, animation.default_image) == (2, False)
    assert (np.array(animation.convert("RGB")) == clips.make_image(9)).all()


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("suffix", STILLS)
def test_location_is_dropped_by_default(tmp_path, redact_file, suffix, keep):
    tags = make_exif(Make="Acme")
    tags[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (12.0, 20.0, 24.0)}
    source = save_image(
        Image.fromarray(clips.make_image()), tmp_path / f"in{suffix}", exif=tags.tobytes()
    )
    output, result = redact_file(source, HIDE, keep_location=keep)
    assert bool(load_image(output).getexif().get_ifd(IFD.GPSInfo)) == keep
    assert result.dropped == ([] if keep else ["location"])


def test_large_jpeg_is_decoded_at_full_size_on_demand(tmp_path, read_samples):
    source = save_image(
        Image.fromarray(clips.make_image(size=(2000, 1500))),
        tmp_path / "big.jpg",
        exif=make_exif(Orientation=6),
    )
    (frame,), _ = read_samples(source)
    upright, box = read_displayed(source), (0.2, 0.2, 0.4, 0.3)
    assert frame.size == (1500, 2000)
    assert (frame.to_rgb(300, 200, box) == clips.crop_image(upright, box)).all()
    assert (
        clips.measure_error(
            frame.to_rgb(150, 200), cv2.resize(upright, (150, 200), interpolation=cv2.INTER_AREA)
        )
        < 5
    )
