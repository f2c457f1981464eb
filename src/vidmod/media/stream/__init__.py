"""Reads and writes streams, which have no known duration, cannot seek, and may reconnect."""

from vidmod.media.stream.audio import AUDIO_SAMPLE_RATE, AudioBlock, AudioBuffer
from vidmod.media.stream.connection import ReconnectingEndpoint
from vidmod.media.stream.publish import Publisher
from vidmod.media.stream.receive import StreamFrame, StreamReader
from vidmod.media.stream.url import StreamAddress

__all__ = [
    "AUDIO_SAMPLE_RATE",
    "AudioBlock",
    "AudioBuffer",
    "Publisher",
    "ReconnectingEndpoint",
    "StreamAddress",
    "StreamFrame",
    "StreamReader",
]
