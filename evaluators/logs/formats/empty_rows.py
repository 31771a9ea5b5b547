"""Dropping the empty rows of a text file or a sheet, unless one may be a missing cost."""

import numpy as np
import pandas as pd

from evaluators.logs.tables.column import as_text, is_numeric
from mcp_gym.aliases import Bools


def without_empty_rows(source: str, body: pd.DataFrame) -> pd.DataFrame:
    """``body`` is what lies below the header, indexed as a spreadsheet numbers its rows."""
    is_empty = _empty_rows(body)
    if not is_empty.any():
        return body
    filled = body[~is_empty]
    columns_in_use = filled.notna().any().sum()
    if columns_in_use == 1:
        _refuse_holes(source, is_empty, first_row=body.index[0])
    return filled


def _empty_rows(body: pd.DataFrame) -> Bools:
    is_lone_column = len(body.columns) == 1
    is_empty = np.ones(len(body), bool)
    for _, cells in body.items():
        is_empty &= _empty_cells(cells, is_lone_column)
        if not is_empty.any():  # the first column settles most logs
            break
    return is_empty


def _empty_cells(cells: pd.Series, is_lone_column: bool) -> Bools:
    is_missing = cells.isna().to_numpy()
    if is_numeric(cells):
        return is_missing
    is_blank = as_text(cells) == ""
    if is_lone_column:  # there pandas writes a missing value as "", which is then a row
        is_blank &= cells.astype("string") != ""
    is_empty: Bools = is_missing | is_blank.to_numpy(bool, na_value=True)
    return is_empty


def _refuse_holes(source: str, is_empty: Bools, first_row: int) -> None:
    """In a lone column, a spreadsheet saves an empty cost and an empty row alike."""
    last_filled = np.flatnonzero(~is_empty)[-1]
    is_hole = is_empty[: last_filled + 1]
    # Python's csv module on Windows, without newline="", follows every row with an empty one.
    is_double_spaced = len(is_hole) > 2 and is_hole[0::2].all() and not is_hole[1::2].any()
    if is_hole.any() and not is_double_spaced:
        raise ValueError(
            f"{source}, row {first_row + is_hole.argmax()} is empty, which in a lone column may be "
            "a missing cost; fill it in, or delete the row if it is no episode"
        )
