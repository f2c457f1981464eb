"""Replace the bundled person network with one distilled from DETR and SAM 2.

    python tools/train_people.py DATA HARMLESS WORK

DATA and HARMLESS are the DATA and EVERYDAY of train_default.py. WORK caches the labels.
"""

from default_corpus import parse_arguments

from vidmod.cli.terminal import show_progress
from vidmod.detect.people.network import GRAPH_PATH
from vidmod.training.cascade.corpus import Corpus
from vidmod.training.segmenter.trainer import train_person_network

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "harmless", "work"])
    corpus = Corpus(arguments.data, arguments.harmless)
    with show_progress() as progress:
        train_person_network(corpus, arguments.work, GRAPH_PATH, progress)
