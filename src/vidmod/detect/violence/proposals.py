"""The cascade's first stage: motion logit and region of interest (ROI) of a snippet."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import NDArray

from vidmod.detect.networks import motion
from vidmod.detect.networks.motion import INPUT_SIZE, WINDOW_STEPS
from vidmod.detect.networks.runtime import Network
from vidmod.detect.violence.contact import find_contact
from vidmod.detect.violence.settings import ProposalSettings, SeriesSettings
from vidmod.detect.violence.snippets import Snippet
from vidmod.media import Frame
from vidmod.media.geometry import expand_to_square, get_slices
from vidmod.report import HeatMap
from vidmod.utils.arrays import Floats, Image
from vidmod.utils.geometry import WHOLE_FRAME, Box, fit_box, map_to_frame

type _Vector = NDArray[np.float64]  # x and y

_CELLS = 28  # per side of an attention map or a thumbnail
_ENERGY_TABLE = np.square(np.arange(256, dtype=np.float32) - 128)


@dataclass(frozen=True, eq=False)
class MotionProposal:
    area: Box
    time: float  # of the last frame
    frames: Sequence[Frame]
    still_thumbnail: Image | None  # set if the frames show one image, even a panned one
    logit: float = 0  # the mean over the windows
    cams: Sequence[Floats] = ()  # Grad-CAM by window
    motion_roi: Box = WHOLE_FRAME
    crop_box: Box = WHOLE_FRAME  # the ROI with its context, which the encoders receive
    # Motion energy weighted by Grad-CAM, over `crop_box`.
    attention: Floats = field(default_factory=lambda: np.ones((1, 1), np.float32))
    is_contact: bool = False  # whether two people come into contact; `crop_box` then has both

    def compute_heat_map(self, settings: SeriesSettings) -> HeatMap | None:
        """Return the maximum of `cams`, blurred because it peaks on the fastest limbs."""
        cam = np.max(self.cams, axis=0)
        if cam.max() <= settings.min_cam_peak:
            return None
        blurred = cv2.GaussianBlur(np.sqrt(cam.clip(0)), (0, 0), settings.cam_sigma_cells)
        return HeatMap.from_array(blurred.astype(np.float32), self.area)


def compute_proposal(
    snippet: Snippet, area: Box, network: Network, settings: ProposalSettings
) -> MotionProposal:
    """Run `network` on `area` of `snippet`."""
    frames = [sample.frame for sample in snippet.samples]
    grays = [sample.gray for sample in snippet.samples]
    time, slices = frames[-1].time, get_slices(grays[-1], area)
    last = grays[-1][slices]
    thumbnail = np.asarray(cv2.resize(last, (_CELLS,) * 2, interpolation=cv2.INTER_AREA), np.uint8)
    differences = (cv2.norm(last, gray[slices], cv2.NORM_INF) for gray in grays[:-1])
    if all(difference <= settings.max_static_difference for difference in differences):
        is_flash = snippet.is_brief and len(frames) == 1  # or a wipe, between two boundaries
        return MotionProposal(
            area, time, frames, None if is_flash else thumbnail, settings.static_logit
        )
    if area != WHOLE_FRAME:
        grays = [frame.to_gray(INPUT_SIZE, INPUT_SIZE, area) for frame in frames]
    windows = _build_windows(grays)
    logits, cams = network(windows)
    attention = _compute_attention(windows, cams)
    area_pixels = np.subtract(area[2:], area[:2]) * frames[-1].size
    center, size = _find_roi(attention, area_pixels, settings)
    roi, crop = fit_box(center, size), fit_box(center, settings.context_scale * size)
    logit, contact, pair = float(logits.mean()), settings.contact, None
    if contact and contact.motion_logits[0] <= logit < contact.motion_logits[1]:
        pair = find_contact(frames, area, roi, contact)
    if contact and pair:  # the ROI has only the person who moves
        crop = expand_to_square(pair, area_pixels, contact.context_scale)
    is_still = snippet.is_held or motion.is_still_image(grays, settings.max_still_change)
    upscaled = cv2.resize(attention, (4 * _CELLS,) * 2)
    return MotionProposal(
        area,
        time,
        frames,
        still_thumbnail=thumbnail if is_still else None,
        logit=logit,
        cams=list(cams),
        motion_roi=map_to_frame(area, roi),
        crop_box=map_to_frame(area, crop),
        attention=np.asarray(cv2.resize(upscaled[get_slices(upscaled, crop)], (_CELLS, _CELLS))),
        is_contact=pair is not None,
    )


def _build_windows(grays: Sequence[Image]) -> NDArray[np.uint8]:
    """Return windows of differences, aligned to the end. Too few frames are played in reverse."""
    differences = motion.compute_differences(grays)
    while len(differences) < WINDOW_STEPS:
        differences = np.concatenate([differences, 255 - differences[::-1] + 1])
    ends = np.arange(len(differences), 1, -WINDOW_STEPS)[::-1].clip(WINDOW_STEPS)
    return np.stack([differences[end - WINDOW_STEPS : end] for end in ends])


def _compute_attention(windows: NDArray[np.uint8], cams: Floats) -> Floats:
    energy = cv2.LUT(windows.reshape(-1, INPUT_SIZE), _ENERGY_TABLE)
    energy = cv2.resize(energy, None, fx=1 / 8, fy=1 / 8, interpolation=cv2.INTER_AREA)
    magnitude = np.sqrt(energy.reshape(-1, WINDOW_STEPS, _CELLS, _CELLS).mean(axis=1))
    weights = [cv2.resize(np.exp(cam.clip(max=2)), (_CELLS, _CELLS)) for cam in cams]
    return np.asarray(cv2.GaussianBlur((magnitude * weights).sum(axis=0), (0, 0), 1) + 1e-6)


def _find_roi(
    attention: Floats, area_pixels: _Vector, settings: ProposalSettings
) -> tuple[_Vector, _Vector]:
    """Return the center and size of a near square around the peak, in fractions of the area."""
    mask = (attention >= settings.roi_threshold * attention.max()).astype(np.uint8)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    corner, size = stats[int(labels.flat[attention.argmax()]), :4].reshape(2, 2) / _CELLS
    min_side = max(
        (size * area_pixels).max() / settings.max_roi_aspect,
        settings.min_roi_side * area_pixels.min(),
    )
    return corner + size / 2, (size * area_pixels).clip(min_side) / area_pixels
