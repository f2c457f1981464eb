"""Reads CSV files as spreadsheets save them, and writes tables as CSV or Markdown."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from vidmod.errors import InputError
from vidmod.utils.files import format_csv_rows, write_text

type Table = Sequence[Mapping[str, object]]  # each row maps column names to values


@dataclass(frozen=True)
class Row:
    """One row of the CSV file `source`."""

    source: Path
    line_number: int
    cells: dict[str, str]  # by lower-case column name

    def create_error(self, message: str, code: str | None = None) -> InputError:
        return InputError(f"line {self.line_number}: {message}", path=self.source, code=code)

    def get_path(self) -> Path:
        """Resolve the `path` column against the CSV's directory. Backslashes are separators."""
        return self.source.parent / self.cells["path"].replace("\\", "/")


def read_rows(path: Path, required: Sequence[str]) -> list[Row]:
    """Return the rows below the header that names the `required` columns, which must be filled."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            if rows := _parse_rows(path, text, delimiter, required):
                return rows
    except OSError as error:
        raise InputError(str(error.strerror), path=path) from None
    except (UnicodeDecodeError, csv.Error) as error:
        message = f"save it as 'CSV UTF-8' ({error})"
        raise InputError(message, path=path, code="invalid_csv") from None
    message = f"needs a header with {', '.join(required)} and rows below it"
    raise InputError(message, path=path, code="missing_header")


def _parse_rows(path: Path, text: str, delimiter: str, required: Sequence[str]) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    header: list[str] = []
    rows = []
    for record in reader:
        cells = [cell.strip() for cell in record]
        names = [cell.lower() for cell in cells]
        row = Row(path, reader.line_num, dict.fromkeys(header, ""))
        if set(required) <= set(names):
            header = names
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise row.create_error(f"two columns are named {repeated[0]!r}", "repeated_column")
        elif header and any(cells):
            if any(cells[len(header) :]):
                message = f"more cells than columns; quote text that contains {delimiter!r}"
                raise row.create_error(message, "too_many_cells")
            row.cells.update(zip(header, cells, strict=False))
            row.cells.pop("", None)
            if empty := [name for name in required if not row.cells[name]]:
                raise row.create_error(f"{empty[0]} is empty", "empty_cell")
            rows.append(row)
    return rows


def _to_records(table: Table) -> list[list[object]]:
    """Return the header and the rows as lists. A column that a row lacks is empty."""
    columns = dict.fromkeys(name for row in table for name in row)
    return [[*columns], *([row.get(name, "") for name in columns] for row in table)]


def write_csv(path: Path, table: Table) -> None:
    write_text(path, format_csv_rows(_to_records(table), digits=5))


def format_markdown(table: Table) -> str:
    """Return `table` as Markdown, with columns aligned for a terminal."""

    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return "n/a" if math.isnan(value) else f"{value:.3f}"
        return str(value).replace("|", "\\|")

    records = [list(map(format_cell, record)) for record in _to_records(table)]
    widths = [max(map(len, column)) for column in zip(*records, strict=True)]
    records.insert(1, ["-" * width for width in widths])
    rows = (" | ".join(map(str.ljust, record, widths, strict=True)) for record in records)
    return "\n".join(f"| {row} |" for row in rows)
