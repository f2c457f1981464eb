"""Creates videos with a missing packet."""

import av
import numpy as np

from tests import clips


def draw_marker(index, size):
    """Return a static frame that has a detailed patch from frame 50 to frame 74 only."""
    rgb = np.full((size[1], size[0], 3), 128, np.uint8)
    if 50 <= index < 75:
        rgb[32:96, 48:112] = clips.make_image(0, (64, 64))
    return rgb


def remove_packet(path, index, method):
    with av.open(path) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        index = index(packets)
        output = path.with_stem("damaged")
        if method == "bytes":
            data = path.read_bytes()
            output.write_bytes(data[: packets[index].pos] + data[packets[index + 1].pos :])
            return output
        with av.open(output, "w") as muxer:  # leaves no trace in the container but a timestamp gap
            stream = muxer.add_stream_from_template(container.streams.video[0])
            for packet in packets[:index] + packets[index + 1 :]:
                packet.stream = stream
                muxer.mux(packet)
    return output


def find_fourth_keyframe(packets):
    return [index for index, packet in enumerate(packets) if packet.is_keyframe][3]
