"""Finds and reads lines of text with the PP-OCR networks that RapidOCR bundles."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import compress, pairwise, product
from pathlib import Path

import cv2
import numpy as np
import regex
from numpy.typing import NDArray

from vidmod.detect.networks.runtime import Network
from vidmod.options.models import Device
from vidmod.utils.arrays import Floats, Pixels

DETECTOR_FILE, RECOGNIZER_FILE = "PP-OCRv6_det_small.onnx", "PP-OCRv6_rec_small.onnx"
DETECTOR_STRIDE = 32
# The detector pools features over its whole input, so it misses sparse small text in a large one.
MAX_UNTILED_PIXELS, MAX_TILE_SIDES, TILE_OVERLAP = 300_000, (672, 416), 64
MIN_CONTRAST = 64  # levels; the detector misses faint text unless its input is stretched to this
LINE_HEIGHT, LINE_STRIDE, MAX_LINE_WIDTH = 48, 32, 3200  # pixels, at the recognizer's input
MIN_UPRIGHT_SCORE = 0.8  # below this, a line is also read upside down
MIN_LEGIBLE_SCORE = 0.9
WORD_GAP_FRACTION = 0.6  # of the distance between the centers of two words' nearest characters
# The recognizer often omits a narrow space. Where one is likely, the text gets this marker.
POSSIBLE_SPACE, MIN_SPACE_PROBABILITY = "\N{SOFT HYPHEN}", 0.08
MAX_CHARACTER_RADIUS = 0.6  # in line heights, from the center of a character to its edge


@dataclass(frozen=True, eq=False)
class TextLine:
    """One line of text. Positions along it are fractions of its length."""

    quad: Floats  # four corners in pixels, clockwise from the top left of the text
    text: str
    positions: Floats  # of the center of each character
    scores: Floats  # of each character

    @property
    def height(self) -> float:
        return _measure_quad(self.quad)[1]

    @property
    def score(self) -> float:
        return float(self.scores.mean()) if self.text else 0

    @property
    def is_legible(self) -> bool:
        return self.score >= MIN_LEGIBLE_SCORE

    def get_text_inside(self, edges: NDArray[np.int64]) -> str:
        """Return the characters whose centers are inside `edges`: left, top, right and bottom."""
        start, end = self.quad[[0, 3]].mean(axis=0), self.quad[[1, 2]].mean(axis=0)
        centers = start + np.outer(self.positions, end - start)
        is_inside = ((edges[:2] <= centers) & (centers < edges[2:])).all(axis=1)
        return "".join(compress(self.text, is_inside))

    def locate_span(self, start: int, stop: int) -> Floats:
        """Return the corners of `text[start:stop]`, up to the adjacent words."""
        length, height = _measure_quad(self.quad)
        first, last = self.positions[[start, stop - 1]]
        radius = MAX_CHARACTER_RADIUS * height / length
        left, right = 0.0, 1.0
        if before := self.text[:start].rstrip(f" {POSSIBLE_SPACE}"):
            left = first - min(
                radius, WORD_GAP_FRACTION * (first - self.positions[len(before) - 1])
            )
        if after := self.text[stop:].lstrip(f" {POSSIBLE_SPACE}"):
            right = last + min(radius, WORD_GAP_FRACTION * (self.positions[-len(after)] - last))
        origins, ends = self.quad[[0, 0, 3, 3]], self.quad[[1, 1, 2, 2]]
        return np.asarray(
            origins + (ends - origins) * [[left], [right], [right], [left]], np.float32
        )


class OcrModel:
    """The two networks. They run on vidmod's runtime, which respects its devices and limits."""

    def __init__(self, device: Device) -> None:
        import openvino
        from rapidocr.ch_ppocr_det.utils import DBPostProcess

        directory = Path(str(files("rapidocr") / "models"))
        self._detector = Network(directory / DETECTOR_FILE, device)
        self._recognizer = Network(directory / RECOGNIZER_FILE, device)
        self._find_quads = DBPostProcess(box_thresh=0.4, unclip_ratio=1.6, use_dilation=True)
        metadata = openvino.Core().read_model(directory / RECOGNIZER_FILE).get_rt_info()
        self._alphabet = ["", *metadata["framework"]["character"].value.splitlines(), " "]

    @cached_property
    def readable_characters(self) -> set[str]:
        """In lower case. The alphabet also has Greek letters, but most are dropped from a word."""
        return set(regex.findall(r"\P{Greek}", "".join(self._alphabet).casefold()))

    def detect_lines(self, rgb: Pixels, max_pixels: int) -> list[Floats]:
        """Return the corners of each line in `rgb`, which is reduced to about `max_pixels`."""
        height, width = rgb.shape[:2]
        scale = min(math.sqrt(max_pixels / (width * height)), 1) / DETECTOR_STRIDE
        size = [max(round(side * scale), 1) * DETECTOR_STRIDE for side in (width, height)]
        image = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
        # One axis at a time is many times faster than both at once.
        darkest, brightest = image.min(axis=0).min(axis=0), image.max(axis=0).max(axis=0)
        if (contrast := int((brightest - darkest).max())) < MIN_CONTRAST:
            image = cv2.convertScaleAbs(image - darkest, alpha=MIN_CONTRAST / max(contrast, 1))
        probabilities = np.zeros(image.shape[:2], np.float32)
        for tile in _list_tiles(*image.shape[:2]):
            if np.ptp(image[tile], axis=0).any():  # or the tile is blank
                [[[output]]] = self._detector(_to_batch(image[tile]))
                probabilities[tile] = np.maximum(probabilities[tile], output)
        quads, _ = self._find_quads(probabilities[None, None], (height, width))
        return [quad.astype(np.float32) for quad in quads]

    def read_line(self, rgb: Pixels, quad: Floats) -> TextLine:
        """Return the text inside `quad`, in the orientation in which it is most legible."""
        length, height = _measure_quad(quad)
        is_vertical = height > 1.5 * length
        line = self._recognize_text(rgb, np.roll(quad, -1, axis=0) if is_vertical else quad)
        if is_vertical or (line.score < MIN_UPRIGHT_SCORE and len(line.text) > 2):
            inverted = self._recognize_text(rgb, np.roll(line.quad, 2, axis=0))
            return max(line, inverted, key=lambda candidate: candidate.scores.sum())
        return line

    def _recognize_text(self, rgb: Pixels, quad: Floats) -> TextLine:
        length, height = _measure_quad(quad)
        # Few distinct widths, because the runtime prepares the network for each.
        width = min(
            math.ceil(length / height * LINE_HEIGHT / LINE_STRIDE) * LINE_STRIDE, MAX_LINE_WIDTH
        )
        corners = np.array([[0, 0], [length, 0], [length, height], [0, height]], np.float32)
        transform = cv2.getPerspectiveTransform(quad, corners)
        crop = cv2.warpPerspective(
            rgb, transform, (round(length), round(height)), borderMode=cv2.BORDER_REPLICATE
        )
        interpolation = cv2.INTER_AREA if height > LINE_HEIGHT else cv2.INTER_CUBIC
        crop = cv2.resize(crop, (width, LINE_HEIGHT), interpolation=interpolation)
        [[probabilities]] = self._recognizer(_to_batch(crop))
        return self._decode_line(quad, probabilities)

    def _decode_line(self, quad: Floats, probabilities: Floats) -> TextLine:
        """Greedy CTC decoding: class 0 is the blank, and a repeated class is one character."""
        classes = probabilities.argmax(axis=1)
        columns = np.flatnonzero((classes != 0) & (np.diff(classes, prepend=0) != 0)).tolist()
        characters = {float(column): self._alphabet[classes[column]] for column in columns}
        for before, after in pairwise(columns):
            is_in_word = (characters[before] + characters[after]).isalpha()
            if is_in_word and probabilities[before : after + 1, -1].max() >= MIN_SPACE_PROBABILITY:
                characters[(before + after) / 2] = POSSIBLE_SPACE
        offsets = np.array(sorted(characters), np.float32)
        text = "".join(characters[offset] for offset in offsets.tolist())
        scores = probabilities[offsets.astype(int)].max(axis=1)
        return TextLine(quad, text, (offsets + 0.5) / len(classes), scores)


@cache
def load_ocr_model(device: Device) -> OcrModel:
    return OcrModel(device)


def _list_tiles(height: int, width: int) -> list[tuple[slice, slice]]:
    """Return the rows and columns of overlapping tiles that cover an image."""
    if height * width <= MAX_UNTILED_PIXELS:
        return [np.s_[:, :]]
    max_height, max_width = sorted(MAX_TILE_SIDES, reverse=height > width)
    return list(product(_split_side(height, max_height), _split_side(width, max_width)))


def _split_side(length: int, max_length: int) -> list[slice]:
    count = max(math.ceil((length - TILE_OVERLAP) / (max_length - TILE_OVERLAP)), 1)
    total = length + (count - 1) * TILE_OVERLAP
    side = math.ceil(total / count / DETECTOR_STRIDE) * DETECTOR_STRIDE
    return [slice(start, start + side) for start in np.linspace(0, length - side, count, dtype=int)]


def _measure_quad(quad: Floats) -> tuple[float, float]:
    """Return the length and the height of `quad`."""
    return max(math.dist(quad[0], quad[1]), 1), max(math.dist(quad[0], quad[3]), 1)


def _to_batch(rgb: Pixels) -> Floats:
    """Return `rgb` as both networks take it: BGR planes, from -1 to 1."""
    return np.asarray(cv2.dnn.blobFromImage(rgb, 1 / 127.5, mean=(127.5,) * 3, swapRB=True))
