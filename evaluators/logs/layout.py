"""Where the table starts in a text file, and what separates its cells."""

import csv
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evaluators.logs.columns import is_known
from evaluators.logs.numerals import is_number
from evaluators.logs.options import Options

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # keeps a lone column whole, decimal commas and all
# What spreadsheets and pandas write for a missing number: never a header, a title or a comment.
_MISSING = re.compile(r'#[A-Z/0]+[!?]|#?N/?A|[-+]?(nan|inf)|null|none|""', re.IGNORECASE)
_HEAD_LINES = 100
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True)
class Layout:
    """``skipped`` lines, the header among them, come before the first row of data."""

    names: list[str]
    delimiter: str
    skipped: int


def find_layout(path: Path, options: Options) -> Layout:
    """Find the header among the first lines, or else a lone column of numbers without one."""
    lines = _head(path)
    splits = [_split(line, options.cost) for line in lines]
    filled = [i for i, (_, layout) in enumerate(splits) if any(map(str.strip, layout.names))]
    filled = [i for i in filled if splits[i][0] or not _is_comment(lines[i])]
    if not filled:
        raise ValueError(f"{path} has no table in its first {_HEAD_LINES} lines; give a log")
    known = [splits[i][0] for i in filled]
    at = known.index(max(known))
    while known[at] and known[at : at + 2] == [known[at]] * 2:  # a title such as "Costs"
        at += 1
    for above in filled[:at]:
        if _is_data(splits[above][1].names) and lines[above].strip() != '""':
            raise ValueError(
                f"{path}, row {above + 1}: numbers come before the header in row {filled[at] + 1}; "
                "put the header first, or remove the stray row"
            )
    row, header = filled[at], splits[filled[at]][1]
    if known[at] or header.names == ["", "0"] or not _is_data(header.names):
        return Layout(header.names, header.delimiter, row + 1)
    _check_headless(f"{path}, row {row + 1}", [lines[i].strip() for i in filled], options.decimal)
    return Layout([""], _NO_DELIMITER, row)


def _head(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD_LINES))
    if any(len(line) >= _LONGEST_LINE or "\0" in line for line in lines):
        raise ValueError(
            f"{path} is not a table in UTF-8 text with lines under {_LONGEST_LINE:,} characters; "
            "save it as CSV UTF-8"
        )
    return lines


def _split(line: str, cost: str | None) -> tuple[int, Layout]:
    """The most column names that any delimiter finds in a line, and the line split by it."""
    if _MISSING.fullmatch(line.strip()):
        return 0, Layout([line], _NO_DELIMITER, 0)
    splits = []
    for delimiter in (_NO_DELIMITER, *_DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(cells) > 1 or delimiter == _NO_DELIMITER:
            known = sum(is_known(cell, cost) for cell in cells)
            if known == 1 and any(map(is_number, cells)):  # a note such as "seed,3"
                known = 0
            splits.append((known, Layout(cells, delimiter, 0)))
    return max(splits, key=lambda split: (split[0], len(split[1].names)))


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not _is_data([line])


def _is_data(cells: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return bool(filled) and all(is_number(cell) or _MISSING.fullmatch(cell) for cell in filled)


def _check_headless(where: str, lines: list[str], decimal: str | None) -> None:
    first = lines[0]
    unquoted_commas = decimal is None and all("," in line and '"' not in line for line in lines)
    if unquoted_commas or not _is_data([first.strip('"') or first]):
        raise ValueError(
            f"{where}: {first[:40]!r} looks like several columns with no header; add a header, or "
            "pass decimal=',' (--decimal) if it is one number"
        )
    if first == "0" and len(lines) > 1 and all("." in line for line in lines[1:]):
        raise ValueError(
            f"{where}: '0' may be a cost, or the header that pandas gives an unnamed column; "
            "start the file with the header 'cost'"
        )
