import json
import shutil

import pytest

from tests.conftest import ROOT
from vidmod.detect import models
from vidmod.detect.metadata import METADATA_FILE, ModelMetadata
from vidmod.detect.models import Model
from vidmod.detect.settings import ModelSettings
from vidmod.errors import ModelError


@pytest.fixture
def directory(tmp_path):
    shutil.copy(Model.find("default").directory / METADATA_FILE, tmp_path)
    return tmp_path


def edit_setting(directory, group, name, value):
    content = json.loads((directory / METADATA_FILE).read_bytes())
    content["settings"][group][name] = value
    (directory / METADATA_FILE).write_text(json.dumps(content, indent=2) + "\n")


@pytest.mark.parametrize("name", ["0.1.0/described", "0.1.0/imported", "0.2.0/described"])
def test_released_directory_keeps_its_settings_when_saved_again(tmp_path, name):
    released = ModelMetadata.load(ROOT / "tests/released" / name)
    assert (released.format, released.settings.views.is_enabled) == (1, False)
    released.save(tmp_path)
    saved = json.loads((tmp_path / METADATA_FILE).read_bytes())
    assert (saved["format"], saved["settings"]) == (2, ModelSettings().model_dump(mode="json"))
    assert saved["settings"]["objects"]["fusion_weights"] == [0.4, 1.2, 1.4]
    assert ModelMetadata.load(tmp_path) == released.replace(format=2)


def test_identity_depends_on_the_settings(directory):
    assert Model.find(directory).identity == Model.find("default").identity
    edit_setting(directory, "sampling", "max_interval_seconds", 2)
    assert Model.find(directory).identity != Model.find("default").identity


def test_identity_depends_on_the_person_network_only_if_it_selects_crops(monkeypatch):
    found = Model.find("default"), Model.find(ROOT / "tests/released/0.2.0/described")
    identities = [model.identity for model in found]
    monkeypatch.setattr(models, "_hash_person_network", lambda: b"another")
    assert [m.identity in identities for m in found] == [False, True]


@pytest.mark.parametrize(("name", "value"), [("crop_interval_seconds", 0), ("unknown", 1)])
def test_invalid_setting_is_an_error(directory, name, value):
    edit_setting(directory, "views", name, value)
    with pytest.raises(ModelError, match=name):
        Model.find(directory)
