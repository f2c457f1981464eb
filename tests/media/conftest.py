import pytest

from vidmod import media, redact
from vidmod.options.models import Options


@pytest.fixture(scope="session")
def redact_file():
    """Return a function that redacts `ranges` like `--hide`, and returns a path and `Output`."""

    def run(source, *ranges, suffix=None, to=None, **options):
        settings = Options.from_keywords(hide=ranges, force=True, **options)
        output = to or source.with_name(f"{source.stem}.out{suffix or source.suffix}")
        return output, media.write_media(
            source,
            output,
            redact.Redactor(settings.decide.hide, settings.style),
            settings.write,
            settings.limits,
        )

    return run


@pytest.fixture(scope="session")
def read_samples():
    """Return a function that reads a whole file, and returns its samples and its `Media`."""

    def run(path, rate=8, **options):
        with media.open_media(path, Options.from_keywords(**options).limits) as source:
            return list(source.sample_frames(rate)), source.media

    return run
