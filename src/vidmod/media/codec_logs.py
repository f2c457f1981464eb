"""Captures or silences the codec libraries' logs while vidmod uses them.

Log settings are process-wide, so they are restored when the last user exits.
"""

import threading
import warnings
from contextlib import ContextDecorator, suppress

import av.logging
import cv2
from PIL import Image

type LogRecord = tuple[int, str, str]  # level, component name, message


class _SharedLogContext(ContextDecorator):
    """A reference-counted context that threads may enter and exit in any order."""

    IGNORED_WARNINGS: tuple[tuple[str, type[Warning], str], ...]  # message, category, module

    def __init__(self) -> None:
        self._lock, self._user_count = threading.RLock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._apply_settings()
                for message, category, module in self.IGNORED_WARNINGS:
                    # The regex comment distinguishes these filters from the host program's.
                    warnings.filterwarnings("ignore", message, category, f"{module}(?#vidmod)")
                self._filters = warnings.filters[: len(self.IGNORED_WARNINGS)]
            self._user_count += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._restore_settings()
                for warning_filter in self._filters:
                    with suppress(ValueError):  # the host program has reset the filters
                        warnings.filters.remove(warning_filter)  # type: ignore[attr-defined]

    def _apply_settings(self) -> None:
        raise NotImplementedError

    def _restore_settings(self) -> None:
        raise NotImplementedError


class _FFmpegLog(_SharedLogContext):
    """Captures FFmpeg's log, the only sign of some corruption, before `logging` can filter it."""

    # Options are set before the format is known, so most apply to other formats.
    IGNORED_WARNINGS = ((".* did not use these options", UserWarning, ""),)

    def __init__(self) -> None:
        super().__init__()
        self._unread: list[LogRecord] = []
        self._error_count = 0

    def count_decode_errors(self) -> int:
        """Return the number of decode errors logged so far, for all files in this process."""
        with self._lock:
            while self._unread:
                self._error_count += is_decode_error(self._unread.pop())
            return self._error_count

    def _apply_settings(self) -> None:
        self._saved_settings = av.logging.get_level(), av.logging.get_skip_repeated()
        self._capture = av.logging.Capture(local=False)
        self._unread = self._capture.__enter__()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)

    def _restore_settings(self) -> None:
        av.logging.set_level(self._saved_settings[0])
        av.logging.set_skip_repeated(self._saved_settings[1])
        self._capture.__exit__(None, None, None)
        self.count_decode_errors()


class _ImageWarnings(_SharedLogContext):
    """Silences warnings about unusual metadata and large images; vidmod has its own limits."""

    IGNORED_WARNINGS = (("", UserWarning, r"PIL\."), ("", Image.DecompressionBombWarning, r"PIL\."))

    def _apply_settings(self) -> None:
        self._level = cv2.utils.logging.getLogLevel()
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

    def _restore_settings(self) -> None:
        cv2.utils.logging.setLogLevel(self._level)


def is_decode_error(record: LogRecord) -> bool:
    _, name, message = record
    return (name == "hevc" and "SEI" not in message) or "error while decoding" in message


ffmpeg_log = _FFmpegLog()
image_warnings = _ImageWarnings()
