"""Matches the streams of joined recordings to the tracks that run through the whole file."""

from collections.abc import Sequence
from typing import Any

import av
from av.container import InputContainer
from av.stream import Stream

from vidmod.media.planes import COLOR_TAGS
from vidmod.media.read.container import get_format_name
from vidmod.media.read.layout import is_described

PARAMETER_NAMES = {
    "video": ("width", "height", "pix_fmt", "sample_aspect_ratio", "field_order", *COLOR_TAGS),
    "audio": ("rate", "channels"),
}


class TrackMap:
    """The tracks of a file. Each is represented by its first stream, in `streams`."""

    def __init__(
        self,
        containers: Sequence[InputContainer],
        video: av.VideoStream,
        videos: Sequence[av.VideoStream],
    ) -> None:
        """`videos` are the main video streams of `containers`, which `video` represents."""
        first = next(each for each in containers if each is video.container)
        self.streams: list[Stream] = list(first.streams)
        self._indices = {stream: stream.index for stream in self.streams}
        self._indices |= dict.fromkeys(videos, video.index)
        self._decoding_streams: dict[Stream, Stream] = {}
        self._changing_indices: set[int] = set()
        latest = dict(enumerate(self.streams))
        for container in containers:
            if container is first:
                continue
            self._match_streams([s for s in container.streams if s not in self._indices])
            for stream in container.streams:
                previous = latest.setdefault(index := self._indices[stream], stream)
                if _get_parameters(previous) != _get_parameters(stream):
                    self._changing_indices.add(index)
                    latest[index] = stream
                self._decoding_streams[stream] = latest[index]

    @property
    def audio(self) -> list[av.AudioStream]:
        return [stream for stream in self.streams if isinstance(stream, av.AudioStream)]

    def get_index(self, stream: Any) -> int:
        """Return the index of the track to which `stream` belongs."""
        return self._indices[stream]

    def get_decoding_stream(self, stream: Any) -> Any:
        """Return the stream that `stream` continues with equal codec parameters, or itself."""
        return self._decoding_streams.get(stream, stream)

    def has_parameter_change(self, stream: Stream) -> bool:
        """Return True if no single set of codec parameters describes the track of `stream`."""
        return self._indices[stream] in self._changing_indices

    def _match_streams(self, streams: list[Stream]) -> None:
        """Assign each stream to a free track, preferably with its ID, or else to a new track."""
        free = dict(enumerate(self.streams))
        for needs_equal_id in (True, False):
            for stream in (each for each in streams if each not in self._indices):
                for index, track in free.items():
                    if _can_continue(track, stream) and (
                        track.id == stream.id or not needs_equal_id
                    ):
                        self._indices[stream] = index
                        del free[index]
                        break
        for stream in streams:
            if stream not in self._indices:
                self._indices[stream] = len(self.streams)
                self.streams.append(stream)


def _can_continue(track: Stream, stream: Stream) -> bool:
    """Audio can be transcoded to one codec, but subtitles cannot."""
    if track.type != stream.type or not (is_described(track) and is_described(stream)):
        return False
    is_equal = _get_parameters(track) == _get_parameters(stream)
    return stream.type == "audio" or (stream.type == "subtitle" and is_equal)


def _get_parameters(stream: Any) -> list[object]:
    """Return the properties that a decoder or a player takes from the container."""
    if (context := stream.codec_context) is None:
        return []
    if get_format_name(stream.container) == "mpegts":  # all others are in the packets
        return [context.name]
    values = [getattr(context, name) for name in PARAMETER_NAMES.get(stream.type, ())]
    if stream.type == "video":
        side_data = context.coded_side_data
        values += [side_data.get("display_matrix"), side_data.get("frame_cropping")]
        values.append("alpha_mode" in map(str.lower, stream.metadata))
    else:  # only video packets are rescaled
        values.append(stream.time_base)
    return [context.name, context.extradata, *values]
