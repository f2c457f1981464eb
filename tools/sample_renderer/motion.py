"""Skeletal animation from key poses, with procedural footsteps and inverse kinematics."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from .body import JOINTS, SIDES, Appearance
from .vectors import Array, lerp, make_rotation, normalize, smoothstep

TIME_STEP = 0.01
# Left-hand targets, relative to the character's chest joint or, with "their", the opponent's.
HAND_TARGETS = {
    "down": (0.24, -0.24, 0.05),
    "talk": (0.24, 0.02, 0.3),
    "wave": (0.36, 0.55, 0.2),
    "low": (0.3, -0.05, 0.2),
    "up": (0.2, 0.3, 0.3),
    "back": (0.42, 0.42, -0.14),
    "across": (-0.16, 0.26, 0.38),
    "out": (0.64, 0.2, 0.08),
    "cover": (0.09, 0.53, 0.17),
    "belly": (0.05, -0.02, 0.19),
    "their head": (-0.04, 0.5, 0.1),
    "their collar": (-0.1, 0.33, 0.14),
    "their chest": (-0.12, 0.22, 0.17),
    "their ribs": (-0.12, 0.02, 0.14),
    "their neck": (-0.1, 0.42, -0.06),
    "their shoulder": (-0.22, 0.3, 0.03),
}


class KeyPose(NamedTuple):
    """Angles are in degrees. Without `facing`, the character faces its opponent."""

    time: float
    x: float
    z: float
    left: str = "down"
    right: str = "down"
    bow: float = 2
    lean: float = 0
    twist: float = 0
    crouch: float = 0
    nod: float = 0
    facing: float | None = None


class Step(NamedTuple):
    start: float
    end: float
    position: Array  # x, y, z and yaw


@dataclass
class Character:
    appearance: Appearance
    key_poses: list[KeyPose]
    kicks: list[float] = field(
        default_factory=list
    )  # times at which the right foot hits the opponent
    opponent: Character | None = None

    def _interpolate_keys(self, name: str, times: Array) -> Array:
        return np.interp(
            times, [k.time for k in self.key_poses], [getattr(k, name) for k in self.key_poses]
        )

    def _get_yaw(self, key: KeyPose) -> float:
        if key.facing is not None:
            return key.facing
        x, z = (
            self.opponent._interpolate_keys(name, key.time) - getattr(key, name) for name in "xz"
        )
        return np.degrees(np.arctan2(x, z))

    @cached_property
    def _curves(self) -> Array:
        """One row per time step: x, z, yaw, bow, lean, twist, crouch and nod."""
        times = np.arange(0, self.key_poses[-1].time + 1, TIME_STEP)
        yaws = np.unwrap([self._get_yaw(key) for key in self.key_poses], period=360)
        curves = [
            self._interpolate_keys(n, times)
            for n in ("x", "z", "bow", "lean", "twist", "crouch", "nod")
        ]
        curves.insert(2, np.interp(times, [key.time for key in self.key_poses], yaws))
        sway = np.sin(times[:, None] * np.linspace(1.3, 2.9, 8) + 9 * self.key_poses[0].x)
        sway *= [0.012, 0.012, 2, 1, 1.2, 2, 0, 2]
        return cv2.GaussianBlur(
            np.stack(curves, 1) + sway, (1, 31), 0, sigmaY=4, borderType=cv2.BORDER_REPLICATE
        )

    def _sample_curves(self, time: float) -> Array:
        row = np.clip(time / TIME_STEP, 0, len(self._curves) - 2)
        return lerp(*self._curves[int(row) : int(row) + 2], row % 1)

    def _get_stance(self, time: float, sign: int) -> Array:
        x, z, yaw, *_, crouch, _ = self._sample_curves(time)
        offset = make_rotation(yaw) @ (sign * (0.1 + crouch), 0.08, sign * (0.02 + 1.5 * crouch))
        return np.array([*(offset + np.array([x, 0, z])), yaw + 10 * sign])

    @cached_property
    def steps(self) -> dict[int, list[Step]]:
        """The footsteps of each side. The foot that is farther from its target moves next."""
        steps = {sign: [Step(-2, -1, self._get_stance(0, sign))] for sign in SIDES.values()}
        time = -0.3
        while time < self.key_poses[-1].time:
            duration = np.interp(self._sample_curves(time + 0.15)[6], [0, 0.05], [0.44, 0.21])
            targets = {sign: self._get_stance(time + 1.45 * duration, sign) for sign in steps}
            distances = {s: np.linalg.norm((targets[s] - steps[s][-1].position)[:3]) for s in steps}
            sign = max(distances, key=distances.get)
            if distances[sign] > 0.13:
                steps[sign].append(Step(time, time + duration, targets[sign]))
                time += duration
            time += 2 * TIME_STEP
        return steps

    def _pose_foot(self, time: float, sign: int) -> tuple[Array, float, float]:
        """Return the ankle's position, and the foot's yaw and pitch."""
        started_steps = [step for step in self.steps[sign] if step.start <= time]
        step, before = started_steps[-1], started_steps[max(len(started_steps) - 2, 0)]
        progress = min((time - step.start) / (step.end - step.start), 1)
        *position, yaw = lerp(before.position, step.position, smoothstep(progress))
        stride = min(np.linalg.norm((step.position - before.position)[:3]), 0.8)
        position[1] += (0.03 + 0.1 * stride) * np.sin(np.pi * progress**0.7)
        pitch = 45 * stride * np.sin(2 * np.pi * progress) * (1 - progress / 2)
        for kick in self.kicks if sign < 0 else []:
            attack = smoothstep(time, kick - 0.24, kick)
            if weight := attack * smoothstep(time, kick + 0.32, kick + 0.05):
                target = self.opponent._pose_trunk(kick)["pelvis"][1]
                position = lerp(np.array(position), target, weight * 0.9)
                pitch -= 55 * weight
                position[1] += 0.2 * np.sin(np.pi * weight)
        return np.array(position), yaw, pitch

    def _pose_trunk(self, time: float) -> dict[str, tuple[Array, Array]]:
        x, z, yaw, bow, lean, twist, crouch, nod = self._sample_curves(time)
        hips = make_rotation(yaw + 0.4 * twist, 0.45 * bow, 0.3 * lean)
        chest = make_rotation(yaw, bow, lean) @ make_rotation(twist)
        head = make_rotation(yaw + 0.3 * twist, 0.75 * bow + nod, 1.3 * lean)
        pelvis = np.array([x, 0.945 - crouch, z]) - make_rotation(yaw)[:, 2] * bow * 0.003
        waist = pelvis + hips[:, 1] * 0.17
        return {
            "pelvis": (hips, pelvis),
            "chest": (chest, waist),
            "head": (head, waist + chest[:, 1] * 0.41),
        }

    def _get_wrist_target(
        self, time: float, side: str, own_chest: tuple[Array, Array], swing: float
    ) -> Array:
        def get_target(key: KeyPose) -> Array:
            name = getattr(key, side)
            basis, origin = (
                self.opponent._pose_trunk(time)["chest"] if name.startswith("their") else own_chest
            )
            x, y, z = HAND_TARGETS[name]
            return origin + basis @ (x * SIDES[side], y, z + swing * (name == "down"))

        key_times = [key.time for key in self.key_poses]
        index = np.searchsorted(key_times, time).clip(1, len(key_times) - 1)
        before, after = self.key_poses[index - 1 : index + 1]
        weight = smoothstep(time, max(before.time, after.time - 0.5), after.time)
        return lerp(get_target(before), get_target(after), weight)

    def compute_pose(self, time: float) -> Array:
        """Return a 3x4 matrix for each of `JOINTS`, from the rest pose to world coordinates."""
        bones = self._pose_trunk(time)
        feet = {sign: self._pose_foot(time, sign) for sign in SIDES.values()}
        hips, pelvis = bones["pelvis"]
        spread = max(
            np.hypot(*(foot[0] - pelvis)[::2]) for foot in feet.values() if foot[0][1] < 0.3
        )
        sink = max(pelvis[1] - 0.115 - np.sqrt(0.84**2 - min(spread, 0.5) ** 2), 0) * 0.7
        bones = {name: (basis, origin - (0, sink, 0)) for name, (basis, origin) in bones.items()}
        pelvis, (chest, waist) = bones["pelvis"][1], bones["chest"]
        for side, sign in SIDES.items():
            ankle, yaw, pitch = feet[sign]
            hip = pelvis + hips @ (sign * 0.09, -0.03, 0)
            knee = hips @ (sign * 0.15, 0.3, 1)
            bones[f"{side} thigh"], bones[f"{side} shin"], ankle = _solve_limb(
                hip, ankle, 0.42, 0.42, knee, 1
            )
            bones[f"{side} foot"] = make_rotation(yaw, pitch), ankle
            swing = 0.25 * (feet[-sign][0] - ankle) @ hips[:, 2]
            wrist = self._get_wrist_target(time, side, bones["chest"], swing)
            shoulder = waist + chest @ (sign * 0.185 * self.appearance.girth, 0.3, 0)
            shoulder += 0.06 * (wrist - shoulder + 0.5 * chest[:, 1])
            elbow = chest @ (sign * 0.55, -0.55, -0.6)
            bones[f"{side} arm"], bones[f"{side} forearm"], _ = _solve_limb(
                shoulder, wrist, 0.29, 0.26, elbow, -1
            )
        transforms = ((*bones[name], rest) for name, rest in JOINTS.items())
        return np.float32(
            [np.c_[basis, origin - basis @ rest] for basis, origin, rest in transforms]
        )


def _solve_limb(
    root: Array, target: Array, upper: float, lower: float, pole: Array, hinge: int
) -> tuple:
    """Return both bones and the tip of a limb that reaches for `target` and bends to `pole`."""
    toward = normalize(target - root)
    reach = np.clip(np.linalg.norm(target - root), 0.15, 0.995 * (upper + lower))
    axis = normalize(np.cross(pole, toward))
    offset = (upper**2 - lower**2 + reach**2) / (2 * reach)
    middle = root + toward * offset + np.cross(toward, axis) * np.sqrt(upper**2 - offset**2)
    end = root + toward * reach

    def make_bone(start: Array, stop: Array) -> tuple[Array, Array]:
        up = normalize(start - stop)
        return np.stack([hinge * axis, up, np.cross(hinge * axis, up)], 1), start

    return make_bone(root, middle), make_bone(middle, end), end
