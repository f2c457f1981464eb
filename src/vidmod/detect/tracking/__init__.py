"""Tracks boxes across frames: detections between samples, and boxes that a user draws."""

from vidmod.detect.tracking.follow import track_box

__all__ = ["track_box"]
