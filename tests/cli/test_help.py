"""The help and the reference page, which derive from the option models."""

import shlex
import subprocess
import sys

import pytest
from typer.main import get_command

from tools.generate_cli_reference import OUTPUT_PATH, generate_reference, walk_commands
from vidmod.cli import app
from vidmod.cli.commands import get_help_sections
from vidmod.errors import format_flag
from vidmod.options.models import OPTIONS

CONTEXTS = {c.command_path: c for c in walk_commands(get_command(app), "vidmod")}
LEAF_COMMANDS = [path for path, c in CONTEXTS.items() if not hasattr(c.command, "commands")]


def test_reference_page_is_current():
    assert OUTPUT_PATH.read_text() == generate_reference(), "run tools/generate_cli_reference.py"


def test_help_imports_no_media_library():
    command = [sys.executable, "-X", "importtime", "-m", "vidmod", "blur", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "vidmod.options.models" in modules
    assert not modules & {"numpy", "cv2", "av", "PIL", "httpx", "fastapi"}
    assert all(f"\n{title}:\n" in result.stdout for title in ("Models", "Output", "Examples"))


def test_blur_has_a_flag_for_every_option():
    flags = {flag for p in CONTEXTS["vidmod blur"].command.params for flag in p.opts}
    assert flags >= set(map(format_flag, OPTIONS))


@pytest.mark.parametrize("path", CONTEXTS)
def test_every_parameter_is_described_without_python_types(path):
    for rows in get_help_sections(CONTEXTS[path]).values():
        for term, description in rows:
            assert "<" not in term
            assert description and not description.startswith("[")


@pytest.mark.parametrize("path", LEAF_COMMANDS)
def test_examples_parse(path):
    command = CONTEXTS[path].command
    assert command.epilog.startswith(path)
    for example in command.epilog.splitlines():
        command.make_context(path, shlex.split(example.removeprefix(path)))
