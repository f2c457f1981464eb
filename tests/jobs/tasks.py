"""Tasks that both the local and the Ray executor run."""

import os
import threading

from vidmod.utils import resources


def get_core_counts(progress):
    return resources.get_core_count(), resources.get_thread_count()


def run_forever(pid_path, progress):
    pid_path.write_text(str(os.getpid()))
    threading.Event().wait()
