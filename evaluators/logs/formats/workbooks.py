"""Excel workbooks."""

from pathlib import Path

import pandas as pd

from evaluators.logs import limits
from evaluators.logs.formats.empty_rows import without_empty_rows
from evaluators.logs.formats.files import check_unpacked_size, reading
from evaluators.logs.formats.header_row import ROWS_SEARCHED, checked_header, find_header
from evaluators.logs.options import Options
from evaluators.logs.tables.column import as_text
from evaluators.logs.tables.numerals import is_number
from evaluators.logs.tables.table import Table


def load_workbook(path: Path, options: Options) -> Table:
    check_unpacked_size(path, limits.MAX_WORKBOOK_BYTES)
    with reading(path, "a workbook"):
        sheets = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    name = _choose_sheet(path, sheets, options.sheet)
    source = f"{path}, sheet {name!r}"
    body = _below_header(source, _as_displayed(sheets[name]), options.first_cost)
    return Table(
        source=source,
        frame=without_empty_rows(source, body),
        name_row=lambda number: f"{source}, row {number}",
        decimal=options.decimal,
    )


def _choose_sheet(path: Path, sheets: dict[str, pd.DataFrame], wanted: str | None) -> str:
    """The sheet that the user named, or else the only one that holds a number."""
    if wanted is not None:
        if wanted not in sheets:
            raise ValueError(f"sheet={wanted!r} (--sheet) is not among {list(sheets)} of {path}")
        return wanted
    found = [name for name, sheet in sheets.items() if _has_a_number(sheet)]
    if not found:
        raise ValueError(f"{path} has no episodes, as no sheet holds a number; log at least one")
    if len(found) > 1:
        raise ValueError(
            f"{path} has numbers on the sheets {found}; choose one with sheet= (--sheet)"
        )
    return found[0]


def _has_a_number(sheet: pd.DataFrame) -> bool:
    return any(is_number(str(cell)) for cell in sheet.to_numpy().flat)


def _as_displayed(sheet: pd.DataFrame) -> pd.DataFrame:
    """With errors as text, empty cells missing, no empty columns, and rows numbered from 1."""
    # pandas reads an error such as #DIV/0! as missing, and an empty cell as empty text.
    sheet = sheet.mask(sheet.isna(), "#N/A")
    sheet = sheet.mask(sheet == "").dropna(axis=1, how="all")
    return sheet.set_axis(sheet.index + 1)


def _below_header(source: str, sheet: pd.DataFrame, cost: str | None) -> pd.DataFrame:
    rows = [as_text(row).tolist() for _, row in sheet.head(ROWS_SEARCHED).iterrows()]
    header = checked_header(source, rows, find_header(rows, cost))
    if not header.is_data:
        return sheet.iloc[header.position + 1 :].set_axis(header.cells, axis=1)
    if len(header.cells) > 1:
        raise ValueError(f"{source} has several columns with no header; add a header")
    return sheet.iloc[header.position :].set_axis([""], axis=1)
