"""Helpers for PyAV packets and rational numbers."""

from fractions import Fraction
from typing import Any

import av
from av.rational import AVRational

CAPTION_PREFIX = b"GA94\3"  # marks ATSC closed captions in every codec

type Packet = av.Packet[Any]


def to_fraction(value: AVRational | Fraction | None) -> Fraction:
    """Convert a rate, aspect ratio or time base to a `Fraction`; 0 if `value` is unknown."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def make_packet(data: bytes) -> Packet:
    packet: Packet = av.Packet(len(data))  # allocates the padding that decoders need
    packet.update(data)
    return packet


def replace_payload(packet: Packet, data: bytes) -> Packet:
    """Return a copy of `packet` whose payload is `data`."""
    copy = make_packet(data)
    copy.pts, copy.dts, copy.duration = packet.pts, packet.dts, packet.duration
    copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
    for side_data in packet.iter_sidedata():
        copy.set_sidedata(side_data)
    return copy


def has_subtitle_content(subtitle: Packet) -> bool:
    """Return False if the `subtitle` packet only clears the screen."""
    try:
        return bool(subtitle.decode())
    except av.FFmpegError:
        return True
