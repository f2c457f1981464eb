import pytest

from vidmod.errors import InputError
from vidmod.training.cascade.corpus import get_category
from vidmod.training.data.clips import Clip, read_clips
from vidmod.training.data.labels import is_violence_label


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_class_directories_exclude_hidden_and_sidecar_files(tmp_path):
    create_files(tmp_path, "Violence/V_1.mp4", "NonViolence/more/NV_1.odd", "notes.mp4")
    create_files(
        tmp_path, "Violence/._V_1.mp4", "Violence/Thumbs.db", "__MACOSX/x.mp4", ".git/config"
    )
    assert read_clips(tmp_path) == [
        Clip(tmp_path / "NonViolence/more/NV_1.odd", "nonviolence", "NonViolence/more/NV_1.odd"),
        Clip(tmp_path / "Violence/V_1.mp4", "violence", "Violence/V_1.mp4"),
    ]


def test_split_directories_are_not_classes(tmp_path):
    create_files(tmp_path, "train/Fight/a.avi", "val/Fight/a.avi")
    actual = [(clip.label, clip.columns) for clip in read_clips(tmp_path)]
    assert actual == [("fight", {"split": "train"}), ("fight", {"split": "val"})]


@pytest.mark.parametrize(
    "text",
    [
        'path,label,group,fold\n"v/a, b.mp4",fight,g,1\nv/c.mp4,calm,,2\n',
        "\ufeffPath;LABEL;Group;Fold\r\n\r\nv\\a, b.mp4;Fight ;g;1\r\n;;;\r\nv\\c.mp4;calm;;2\r\n",
        "sep=;\nMy clips\nfold;label;path;group;\n1;fight;v/a, b.mp4;g;\n2;calm;v/c.mp4\n",
        "path\tlabel\tgroup\tfold\nv/a, b.mp4\tfight\tg\t1\nv/c.mp4\tcalm\t\t2",
    ],
)
def test_csv_dialects_of_spreadsheets_are_read(tmp_path, text):
    (tmp_path / "clips.csv").write_bytes(text.encode())
    assert read_clips(tmp_path / "clips.csv") == [
        Clip(tmp_path / "v/a, b.mp4", "fight", "g", {"fold": "1"}),
        Clip(tmp_path / "v/c.mp4", "calm", "v/c.mp4", {"fold": "2"}),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,class\na.mp4,fight\n", "header with path, label"),
        (b"path,label\na.mp4,\n", "line 2: label is empty"),
        (b"path,label\na, b.mp4,fight\n", "line 2: more cells"),
        (b"path,label\na.mp4,fight\na.mp4,calm\n", "line 3: a.mp4 is already listed"),
        (b"path,label\ncaf\xe9.mp4,fight\n", "UTF-8"),
    ],
)
def test_invalid_csv_is_rejected_with_its_cause(tmp_path, content, message):
    (tmp_path / "clips.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_clips(tmp_path / "clips.csv")


def test_is_violence_label_requires_only_violence_words():
    assert all(map(is_violence_label, ["Violence", "violent", "FIGHT", "1_fights"]))
    assert not any(
        map(is_violence_label, ["NonViolence", "non-violent", "no fight", "1", "boxing"])
    )


@pytest.mark.parametrize("label", ["combat_sport", "combat-sport", "combat sport"])
def test_combat_sport_label_is_recognized_in_any_spelling(label, tmp_path):
    assert get_category(Clip(tmp_path, label, "")) == "combat_sport"
