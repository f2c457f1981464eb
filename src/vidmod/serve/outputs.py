"""The output of a local file under review. It shares its manifest with `vidmod blur`."""

from dataclasses import dataclass
from pathlib import Path

from vidmod.pipeline.endpoints import InputFile
from vidmod.pipeline.output_store import OutputStore
from vidmod.pipeline.stored_results import OutputState
from vidmod.report import Report


@dataclass(frozen=True)
class LocalOutput:
    """Each call reads the files again, because any program may have changed them."""

    source: Path
    path: Path
    report_path: Path

    def open_store(self) -> OutputStore:
        return OutputStore(InputFile(self.source), self.path, self.report_path, is_managed=True)

    def get_status(self, report: Report) -> OutputState:
        return self.open_store().get_status(report)

    def withdraw(self, report: Report) -> list[str]:
        return self.open_store().invalidate_output(report)
