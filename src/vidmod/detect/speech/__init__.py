"""Finds listed words in audio and subtitle tracks."""

import os

# CTranslate2's OpenMP threads otherwise spin while they wait, which wastes a busy machine's cores.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
