"""Runs the manual's examples, and checks its links, paths and options against the repository."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import pytest
from PIL import Image
from typer.main import get_command
from typer.testing import CliRunner

import vidmod
from tests import clips
from tests.conftest import ROOT
from vidmod.cli import app

README, DOCS = ROOT / "README.md", ROOT / "docs"
MANUAL_PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
VIDEO_NAMES = "clip.mp4", "in.mp4", "upload.mov", "uploads/a.mp4", "archive/a.mp4"
RUNNABLE_COMMANDS = "blur", "scan", "render", "export", "live"  # the others serve or train


class CodeBlock(NamedTuple):
    preceding_line: str
    language: str
    text: str


def parametrize_pages(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def find_code_blocks(page, *languages):
    """Return the fenced blocks of `page` that are in one of `languages`, or all of them."""
    matches = re.findall(r"([^\n]*)\n\n *```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
    blocks = [CodeBlock(line, language, dedent(text)) for line, language, text in matches]
    return [block for block in blocks if not languages or block.language in languages]


def find_commands(script):
    """Yield the arguments of each `vidmod` command in the shell `script`."""
    pattern = r"(?:^|&& |\| )(?:\.venv/bin/)?vidmod ((?:(?! &| \|| [<>] ).)*)"
    for line in script.replace("\\\n", " ").splitlines():
        for arguments in re.findall(pattern, line):
            yield shlex.split(arguments, comments=True)


def find_links(page):
    """Return the path and the anchor of each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def is_runnable(arguments):
    """Return whether a command needs no server, pipe or model that another command trains."""
    return arguments[0] in RUNNABLE_COMMANDS and not any(
        "://" in argument or argument in ("-", "--ray", "--model") for argument in arguments
    )


def run_command(arguments):
    """Run `vidmod` with `arguments`, check the results that they name, and return stdout."""
    if arguments[0] == "live":  # it writes events to a file descriptor, which CliRunner lacks
        stdout = subprocess.check_output([sys.executable, "-m", "vidmod", *arguments], text=True)
    else:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.output)
        stdout = result.stdout
    for flag, value in pairwise(arguments):
        if flag not in ("-o", "--report"):
            continue
        paths = list(Path(value).glob("[!.]*")) if value.endswith("/") else [Path(value)]
        assert paths, arguments
        for path in paths:
            if flag == "--report":
                assert vidmod.Report.load(path).verdict != "error", arguments
            elif path.suffix in (".mp4", ".mov", ".webm"):
                assert len(clips.read_times(path)) > 0, arguments
            else:
                assert path.stat().st_size > 0, arguments
    if "--json" in arguments:
        assert {json.loads(line)["verdict"] for line in stdout.splitlines()} == {"clean"}
    elif "-o" not in arguments:
        assert stdout, arguments
    return stdout


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    shutil.copytree(
        ROOT / "samples", directory / "samples", ignore=shutil.ignore_patterns("*.blur*")
    )
    for name in VIDEO_NAMES:
        (directory / name).parent.mkdir(exist_ok=True)
        clips.write_video(
            directory / name, 20, fps=5, draw=lambda index, size: clips.make_image(0, size)
        )
    Image.fromarray(clips.make_image()).save(directory / "photo.jpg")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch, cache_inference):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))


@pytest.mark.model
@pytest.mark.usefixtures("working_directory")
def test_readme_command_prints_the_output_shown():
    [arguments] = find_commands(find_code_blocks(README, "sh")[0].text)
    [expected] = find_code_blocks(README, "text")
    # Times and scores vary slightly between processors.
    assert re.sub(r"\d", "0", run_command(arguments)) == re.sub(r"\d", "0", expected.text)


@pytest.mark.model
@pytest.mark.usefixtures("working_directory")
@parametrize_pages([*MANUAL_PAGES[1:], ROOT / "CHANGELOG.md"])
def test_examples_run(page):
    for block in find_code_blocks(page):
        if match := re.search(r"Save this as `(.+)`", block.preceding_line):
            Path(match[1]).write_text(block.text)
        elif block.language == "python" and "://" not in block.text:
            # An example calls `asyncio.run`, and Playwright may run an event loop in this thread.
            with ThreadPoolExecutor(1) as executor:
                executor.submit(exec, block.text, {}).result()
        elif block.language == "sh":
            for arguments in filter(is_runnable, find_commands(block.text)):
                run_command(arguments)


@pytest.mark.usefixtures("working_directory")
def test_example_segment_can_be_added_to_a_report():
    [segment] = find_code_blocks(DOCS / "reference/report.md", "json")
    report = json.loads(vidmod.scan("clip.mp4", detect="none").to_json())
    report["segments"].append(json.loads(segment.text))
    Path("edited.json").write_text(json.dumps(report))
    vidmod.render("clip.mp4", "edited.json", "out.mp4")
    frames, box = clips.read_frames("out.mp4"), (0.2, 0.3, 0.4, 0.9)
    assert clips.measure_detail(frames[10], box) < 2 < clips.measure_detail(frames[0], box)


@parametrize_pages(MANUAL_PAGES)
def test_options_in_examples_exist(page):
    for block in find_code_blocks(page, "sh", "text"):
        for arguments in find_commands(block.text):
            command = get_command(app)
            while hasattr(command, "commands") and not arguments[0].startswith(("-", "[")):
                command = command.commands[arguments.pop(0)]
            known_flags = {"--help", *(flag for option in command.params for flag in option.opts)}
            flags = {word for word in arguments if re.fullmatch("--?[a-z][a-z-]*", word)}
            assert flags <= known_flags, arguments


@parametrize_pages([*MANUAL_PAGES, ROOT / "CHANGELOG.md"])
def test_links_resolve(page):
    for path, anchor in find_links(page):
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_readme_links_to_every_page():
    assert set(MANUAL_PAGES[1:]) <= {path for path, _ in find_links(README)}


@parametrize_pages(MANUAL_PAGES)
def test_source_paths_exist(page):
    for path in re.findall(r"(?<=[` ])\w+/[\w/]+\.(?:py|yaml)\b", page.read_text()):
        assert (ROOT / path).is_file() or (ROOT / "src/vidmod" / path).is_file(), path


def test_architecture_lists_the_enforced_layers():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    rows = re.findall(r"^\| (`.*?`) \|", (DOCS / "architecture.md").read_text(), re.MULTILINE)
    layers = [row.replace("`", "").replace(",", " |") for row in rows]
    assert layers == contracts["contracts"][0]["layers"]
