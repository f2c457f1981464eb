"""Scales and pads every frame of a stream to the first frame's size, as players expect."""

from fractions import Fraction

import av
import av.filter

from vidmod.media.stream.receive import StreamFrame

type FilterChain = tuple[tuple[str, str], ...]  # FFmpeg filter names, with their arguments


class FrameScaler:
    def __init__(self, first_frame: StreamFrame) -> None:
        stored, orientation = first_frame.stored, first_frame.orientation
        width, height = orientation.orient_size((stored.width, stored.height))
        self.size = _round_to_even(width), _round_to_even(height)
        aspect = first_frame.pixel_aspect
        self.pixel_aspect = 1 / aspect if orientation.swap else aspect
        self._scale_graph, self._pad_graph = _FilterGraph(), _FilterGraph()

    def scale_frame(self, frame: StreamFrame) -> av.VideoFrame:
        """Return `frame` upright, at the largest size that fits the output."""
        orientation, (width, height) = frame.orientation, frame.size
        scale = min(self.size[0] * self.pixel_aspect / width, Fraction(self.size[1], height))
        size = _round_to_even(width * scale / self.pixel_aspect), _round_to_even(height * scale)
        flips = {
            "transpose": orientation.swap,
            "hflip": orientation.flip_x,
            "vflip": orientation.flip_y,
        }
        chain = [(name, "") for name, is_needed in flips.items() if is_needed]
        chain += [("scale", "{}:{}:out_range=tv".format(*size)), ("format", "yuv420p")]
        return self._scale_graph.filter_frame(frame.stored, tuple(chain))

    def pad_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        """Return `frame` centered on black, at the output's size."""
        if (frame.width, frame.height) == self.size:
            return frame
        return self._pad_graph.filter_frame(frame, (("pad", "{}:{}:-1:-1".format(*self.size)),))


class _FilterGraph:
    """A filter graph that is rebuilt when the chain or the frame format changes."""

    def __init__(self) -> None:
        self._chain: FilterChain = ()

    def filter_frame(self, frame: av.VideoFrame, chain: FilterChain) -> av.VideoFrame:
        frame_format = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1"
            f":colorspace={frame.colorspace}:range={frame.color_range}"
        )
        chain = ("buffer", frame_format), *chain, ("buffersink", "")
        if chain != self._chain:
            self._chain, self._graph = chain, av.filter.Graph()
            filters = [self._graph.add(name, arguments or None) for name, arguments in chain]
            self._graph.link_nodes(*filters).configure()
        self._graph.vpush(frame)
        return self._graph.vpull()


def _round_to_even(length: Fraction | int) -> int:
    return max(round(length) // 2 * 2, 2)
