import importlib
import logging
import pkgutil
import runpy
import warnings

import pytest

import vidmod.training
from vidmod.errors import ModelError
from vidmod.training.frame_classifier.hub import import_classifier

pytestmark = pytest.mark.slow


def get_global_settings():
    names = None, "transformers", "torch.onnx", "libav", "huggingface_hub"
    loggers = [(x.level, x.handlers[:], x.filters[:]) for x in map(logging.getLogger, names)]
    return loggers, warnings.filters[:]


def test_importing_modules_leaves_logging_and_warnings_unchanged():
    """Run each module again after its imports, to exclude the side effects of other libraries."""
    module_infos = pkgutil.walk_packages(vidmod.training.__path__, "vidmod.training.")
    modules = [importlib.import_module(each.name) for each in module_infos]
    before = get_global_settings()
    for module in modules:
        runpy.run_path(module.__file__)
    assert get_global_settings() == before


def test_silenced_logger_is_restored_after_an_error(tmp_path):
    before = get_global_settings()[0]
    with pytest.raises(ModelError):
        import_classifier(str(tmp_path), tmp_path / "out", {})
    assert get_global_settings()[0] == before
