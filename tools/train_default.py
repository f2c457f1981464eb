"""Train the bundled models, and one pair per held-out fold for measurement.

    python tools/train_default.py DATA EVERYDAY WORK [motion] [cascade] [ship]

`vidmod.training.cascade.corpus.Corpus` describes DATA and EVERYDAY. WORK caches decoded frames,
features and models, about 25 GB in all. `cascade` needs ffmpeg. `ship`, which is not run by
default, copies the models into the package, and needs the metrics from measure_folds.py.
Then run refine_motion.py, refine_default.py and fit_categories.py, which complete the models.
"""

from default_corpus import SAMPLES_DIRECTORY, cache_encoder_outputs, parse_arguments

from vidmod.cli.terminal import show_progress
from vidmod.detect.models import BUNDLED_DIRECTORY
from vidmod.training.cascade.corpus import Corpus
from vidmod.training.cascade.trainer import CascadeTrainer

STAGES = {
    "motion": CascadeTrainer.train_motion_networks,
    "cascade": CascadeTrainer.train_heads,
    "ship": lambda trainer: trainer.publish_models(BUNDLED_DIRECTORY),
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, ["data", "everyday", "work"], list(STAGES))
    corpus = Corpus(arguments.data, arguments.everyday)
    cache_encoder_outputs(arguments.work)
    with show_progress() as progress:
        trainer = CascadeTrainer(corpus, arguments.work, SAMPLES_DIRECTORY, progress)
        for stage in arguments.stages or ["motion", "cascade"]:
            STAGES[stage](trainer)
