"""Assertions that tests of several packages share."""

import pytest

from vidmod.errors import VidmodError


def raises_code(code, error_type=VidmodError):
    """Like `pytest.raises`, for an error of `error_type` whose `code` is `code`."""
    return pytest.raises(error_type, check=lambda error: error.code == code)
