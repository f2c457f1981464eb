"""Encodes a video again as one camera of a grid, under a strobe light, or underexposed."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from vidmod.utils.files import write_atomically
from vidmod.utils.geometry import WHOLE_FRAME, Box

MAX_SECONDS = 5
# A landscape video fills its tile, and a portrait one gets side bars.
_TILE_FILTER = "fps=25,scale='if(gte(iw,ih),480,-2)':270,pad=480:270:-1:-1,setsar=1"
_SIZE_FILTER = "scale=-2:'min(360,trunc(ih/2)*2)'"
LIGHTING_FILTERS = {
    # Five flashes a second, with almost no light between them.
    "strobe": "eq=brightness='if(lt(mod(t,0.2),0.07),0.15,-0.6)':eval=frame",
    "dark": "colorchannelmixer=rr=0.12:gg=0.12:bb=0.12",
}


def _encode_video(inputs: Sequence[Path], graph: str, output_path: Path) -> None:
    """Filter `inputs` into `output_path` unless it exists. Inputs after the first are looped."""
    if output_path.exists():
        return
    command: list[str | Path] = ["ffmpeg", "-nostdin", "-v", "error", "-y", "-i", inputs[0]]
    for path in inputs[1:]:
        command += ["-stream_loop", "-1", "-i", path]
    options = f"-t {MAX_SECONDS} -an -pix_fmt yuv420p -preset superfast -crf 23 -threads 1 -f mp4"
    with write_atomically(output_path) as temporary_path:
        command += ["-filter_complex", graph, *options.split(), temporary_path]
        subprocess.run(command, check=True)


def write_lighting(path: Path, lighting: str, output_path: Path) -> Box:
    """Write the video `path` with `lighting`, a key of `LIGHTING_FILTERS`, and return its box."""
    _encode_video([path], f"{_SIZE_FILTER},{LIGHTING_FILTERS[lighting]}", output_path)
    return WHOLE_FRAME


def write_grid(path: Path, others: Sequence[Path], tile_index: int, output_path: Path) -> Box:
    """Write the video `path` among three `others` in a 2x2 grid, and return the box of its tile."""
    tiles = [f"[tile{index}]" for index in range(4)]
    graph = "".join(f"[{index}:v]{_TILE_FILTER}{tile};" for index, tile in enumerate(tiles))
    tiles.insert(tile_index, tiles.pop(0))
    _encode_video(
        [path, *others], f"{graph}{''.join(tiles)}xstack=grid=2x2:shortest=1", output_path
    )
    top, left = (index / 2 for index in divmod(tile_index, 2))
    return left, top, left + 0.5, top + 0.5
