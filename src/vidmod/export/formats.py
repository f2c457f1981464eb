"""Lists the export formats. The CLI imports this for its help, so it must import quickly."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vidmod.report import MediaInfo


@dataclass(frozen=True)
class ExportFormat:
    title: str
    suffix: str
    still_suffix: str | None = None

    def get_suffix(self, media: MediaInfo | None) -> str:
        return self.still_suffix if self.still_suffix and media and media.is_still else self.suffix


FORMATS = {
    "webvtt": ExportFormat("WebVTT subtitles", ".vtt"),
    "csv": ExportFormat("CSV table", ".csv"),
    "rekognition": ExportFormat("Rekognition JSON", ".rekognition.json"),
    "otio": ExportFormat("OpenTimelineIO", ".otio"),
    "cmx3600": ExportFormat("CMX 3600 EDL", ".edl"),
    "kodi": ExportFormat("Kodi skip list", ".edl"),
    "mpv": ExportFormat("mpv playlist", ".mpv.edl"),
    "matte": ExportFormat("Matte", ".matte.mp4", ".matte.png"),
    "prores": ExportFormat("Matte in ProRes 4444", ".matte.mov", ".matte.png"),
    "html": ExportFormat("HTML report", ".html"),
}
MATTE_FORMATS = ("matte", "prores")
VIDEO_ONLY_FORMATS = ("kodi", "mpv")
TIMELINE_FORMATS = ("otio", "cmx3600", "mpv")
