"""Content in the alpha channel, or under transparent pixels, is scanned and redacted."""

import av
import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests import clips

DRAWING = clips.make_image()[..., 1]
LEFT, RIGHT = (0.2, 0.25, 0.45, 1), (0.6, 0, 1, 1)  # both avoid the logo
IMAGES = ["a.png", "gray.png", "palette.png", "16.png", "16.tif", "a.tif", "a.webp", "a.avif"]
IMAGES += ["a.heic", "animated.png", "animated.webp"]
VIDEOS = {
    "vp9.webm": ("libvpx-vp9", "yuva420p"),
    "prores.mov": ("prores_ks", "yuva444p10le"),
    "qtrle.mov": ("qtrle", "argb"),
    "png.mov": ("png", "rgba64be"),
    "gray.mov": ("png", "ya8"),
    "palette.mov": ("png", "pal8"),
    "ffv1.mkv": ("ffv1", "gbrap16le"),
}
NAMES = [*IMAGES, *VIDEOS]


def draw_in_alpha(level=0):
    """Return RGBA that shows DRAWING over a contrasting background, with a red logo."""
    rgba = np.full((120, 160, 4), level, np.uint8)
    rgba[..., 3] = DRAWING if level else 255 - DRAWING
    rgba[4:16, 4:16] = 255, 0, 0, 255
    return rgba


def write_rgba(path, rgba):
    image, variant = Image.fromarray(rgba), path.stem
    palette, indices = np.unique(rgba.reshape(-1, 4), axis=0, return_inverse=True)
    indices = indices.reshape(rgba.shape[:2]).astype(np.uint8)
    if path.name in VIDEOS:
        codec, pix_fmt = VIDEOS[path.name]
        frame = av.VideoFrame.from_ndarray(rgba, "rgba")
        if variant == "palette":
            argb = np.resize(np.roll(palette, 1, axis=1), (256, 4))
            frame = av.VideoFrame.from_ndarray((indices, argb), "pal8")
        with av.open(path, "w") as container:
            stream = container.add_stream(
                codec, 25, {"b": "5M"}, width=160, height=120, pix_fmt=pix_fmt
            )
            for frame.pts in range(5):
                container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    elif variant == "16":
        cv2.imwrite(path, rgba[..., [2, 1, 0, 3]].astype(np.uint16) * 257)
    elif variant == "palette":
        image = Image.fromarray(indices)
        image.putpalette(palette.tobytes(), "RGBA")
        image.save(path)
    elif path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, quality=95)
    else:
        options = {".webp": {"lossless": True, "exact": True}, ".avif": {"quality": 98}}
        others = [image.rotate(180)] if variant == "animated" else []
        image = image.convert("LA") if variant == "gray" else image
        image.save(path, append_images=others, **options.get(path.suffix, {}))
    return path


def read_rgba(path):
    """Return the first frame, decoded without vidmod."""
    if path.suffix == ".heic":
        return np.array(pillow_heif.open_heif(path))
    if path.suffix not in (".webm", ".mov", ".mkv"):
        return np.array(Image.open(path).convert("RGBA"))
    with av.open(path) as container:
        decoder = container.streams.video[0].codec_context
        if path.suffix == ".webm":  # FFmpeg's own decoder ignores alpha
            decoder = av.CodecContext.create("libvpx-vp9", "r")
        frames = (frame for packet in container.demux(video=0) for frame in decoder.decode(packet))
        return next(frames).to_ndarray(format="rgba")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("level", [0, 255])
def test_drawing_in_alpha_is_scanned(tmp_path, read_samples, name, level):
    frame = read_samples(write_rgba(tmp_path / name, draw_in_alpha(level)))[0][0]
    assert clips.measure_error(frame.to_gray(160, 120), DRAWING) < 5
    assert clips.measure_error(frame.to_rgb(160, 120)[..., 1], DRAWING) < 5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("style", ["blur", "fill"])
def test_alpha_is_redacted_only_inside_the_region(tmp_path, redact_file, name, style):
    source = write_rgba(tmp_path / name, draw_in_alpha())
    path, output = redact_file(source, "0-9@0,0,0.5,1", style=style)
    alpha, original = (read_rgba(file)[..., [3, 3, 3]] for file in (path, source))
    assert clips.measure_detail(alpha, LEFT) < 2.5
    if style == "fill":
        assert clips.crop_image(alpha, LEFT).min() > 250
    assert "transparency" not in output.dropped
    assert clips.measure_error(*(clips.crop_image(a, RIGHT) for a in (alpha, original))) < 5


@pytest.mark.parametrize("style", ["blur", "pixelate", "fill", "card", "cut"])
def test_every_style_redacts_alpha(tmp_path, redact_file, style):
    path, _ = redact_file(write_rgba(tmp_path / "a.png", draw_in_alpha()), "0-1", style=style)
    assert clips.measure_detail(read_rgba(path)[..., [3, 3, 3]]) < 2.5


# A palette has too few colors for this image, and the animated WebP encoder erases them.
@pytest.mark.parametrize("name", [n for n in NAMES if "palette" not in n and n != "animated.webp"])
def test_color_under_transparency_is_scanned_and_redacted(
    tmp_path, read_samples, redact_file, name
):
    alpha = np.zeros((120, 160), np.uint8)
    alpha[40:80, 60:100] = 255
    source = write_rgba(tmp_path / name, np.dstack([clips.make_image(), alpha]))
    stored = cv2.cvtColor(read_rgba(source), cv2.COLOR_RGBA2GRAY)
    assert clips.measure_error(read_samples(source)[0][0].to_gray(160, 120), stored) < 5
    assert clips.measure_detail(read_rgba(redact_file(source, "0-9")[0])[..., :3]) < 2.5


@pytest.mark.parametrize("other_half", ["under transparency", "opaque", "white in alpha"])
def test_drawing_in_alpha_is_scanned_beside_other_content(tmp_path, read_samples, other_half):
    rgba = draw_in_alpha(255 if other_half == "white in alpha" else 0)
    if other_half != "white in alpha":
        rgba[...] = np.dstack(
            [DRAWING] * 3 + [np.full_like(DRAWING, 255 * (other_half == "opaque"))]
        )
    rgba[:, :80] = draw_in_alpha()[:, :80]
    gray = read_samples(write_rgba(tmp_path / "a.png", rgba))[0][0].to_gray(160, 120)
    for box in (LEFT, RIGHT):
        crops = [clips.crop_image(image, box).ravel() for image in (gray, DRAWING)]
        assert np.corrcoef(crops)[0, 1] > 0.9
        assert crops[0].std() > 0.7 * crops[1].std()


@pytest.mark.parametrize(("name", "dtype"), [("a.gif", "u1"), ("a.png", "u1"), ("a.png", "u2")])
def test_drawing_in_a_color_key_is_scanned_and_redacted(
    tmp_path, read_samples, redact_file, name, dtype
):
    is_transparent = DRAWING > 128
    Image.fromarray(is_transparent.astype(dtype)).save(tmp_path / name, transparency=1)
    gray = read_samples(tmp_path / name)[0][0].to_gray(160, 120)
    assert clips.measure_error(gray, is_transparent * 255) < 15
    alpha = read_rgba(redact_file(tmp_path / name, "0-9@0,0,0.5,1", style="fill")[0])[..., 3]
    assert (alpha[:, :80] == 255).all()
    assert (alpha[:, 80:] == np.where(is_transparent, 0, 255)[:, 80:]).all()


def test_conversion_reports_dropped_alpha(tmp_path, redact_file):
    source = write_rgba(tmp_path / "prores.mov", draw_in_alpha())
    assert "transparency" in redact_file(source, "0-9", suffix=".ts")[1].dropped


def write_blended_animation(path):
    """Write two frames. The second is blended, and has DRAWING under its transparent pixels."""
    hidden = np.dstack([DRAWING] * 3 + [np.zeros_like(DRAWING)])
    hidden[4:16, 4:16] = 255, 0, 0, 255
    images = [Image.new("RGBA", (160, 120), "gray"), Image.fromarray(hidden)]
    if path.suffix == ".png":
        images[0].save(path, append_images=images[1:], blend=1, duration=500)
        return

    def build_chunk(chunk_id, body):
        return chunk_id + len(body).to_bytes(4, "little") + body + bytes(len(body) % 2)

    size = (159).to_bytes(3, "little") + (119).to_bytes(3, "little")
    chunks = [build_chunk(b"VP8X", b"\x12\0\0\0" + size), build_chunk(b"ANIM", bytes(6))]
    for image in images:
        image.save(path, lossless=True, exact=True)
        header = bytes(6) + size + (500).to_bytes(4, "little")  # no flags, so it is blended
        chunks.append(build_chunk(b"ANMF", header + path.read_bytes()[12:]))
    path.write_bytes(build_chunk(b"RIFF", b"WEBP" + b"".join(chunks)))


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_unscanned_colors_of_a_blended_frame_are_not_copied(tmp_path, redact_file, name):
    write_blended_animation(source := tmp_path / name)
    output, _ = redact_file(source)
    # DRAWING is noisy, so a file that still contains it cannot be this small.
    assert output.stat().st_size < source.stat().st_size / 4
    with Image.open(source) as before, Image.open(output) as after:
        for index in range(2):
            before.seek(index)
            after.seek(index)
            assert before.convert("RGBA").tobytes() == after.convert("RGBA").tobytes()
