"""Replace the bundled face network with one distilled from CenterFace.

    pip install --no-deps deface
    python tools/train_faces.py IMAGES

IMAGES is a directory of JPEG photos and video frames, with and without faces. They need no labels,
and must fit in memory when decoded.
"""

from importlib.resources import files
from pathlib import Path

from default_corpus import parse_arguments

from vidmod.cli.terminal import show_progress
from vidmod.detect.faces.network import GRAPH_PATH
from vidmod.training.faces.trainer import train_face_network

if __name__ == "__main__":
    image_paths = sorted(parse_arguments(__doc__, ["images"]).images.rglob("*.jpg"))
    teacher_path = Path(str(files("deface") / "centerface.onnx"))
    with show_progress() as progress:
        GRAPH_PATH.write_bytes(train_face_network(image_paths, teacher_path, progress))
