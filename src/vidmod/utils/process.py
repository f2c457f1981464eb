"""Performance settings for a process that runs only vidmod. Importing vidmod applies none."""

import ctypes
import os
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, ARENA_MAX = -1, -3, -8  # parameters of glibc's mallopt


def configure_process() -> None:
    """Tune threads and memory allocation. Call this before NumPy and OpenCV are imported."""
    # OpenCV receives small frames, so its threads would only compete with the decoder's.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # limits busy-waiting
    if platform.libc_ver()[0] == "glibc":
        # By default each frame buffer is unmapped, and the kernel must zero the next one.
        for threshold, megabytes in (MMAP_THRESHOLD, 16), (TRIM_THRESHOLD, 48):
            ctypes.CDLL(None).mallopt(threshold, megabytes * 2**20)
        ctypes.CDLL(None).mallopt(ARENA_MAX, 1)  # so that a thread reuses what another one freed


def release_free_memory() -> None:
    """Return freed pages to the system, before allocations that are too large to reuse them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
