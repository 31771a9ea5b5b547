"""`Content`: what a result says, before `text` or `page` lays it out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evaluators.inference.certificates import Verdict
from evaluators.render.wording import Subject


class Table(NamedTuple):
    """The first ``labels`` columns are aligned left, and the rest right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    title: str = ""
    caption: str = ""


@dataclass(frozen=True, kw_only=True)
class Content:
    """The words and tables of a result, in the order in which they are printed.

    Attributes
    ----------
    alert
        Why the numbers are of little use, if they are.
    verdict, answer
        The answer to any limits or margins, and its reason.
    summary
        The main results, a sentence each.
    effort, promise
        The episodes that were run, and what is guaranteed.
    definitions, remarks
        What the tables' terms mean; then caveats and assumptions.
    kind
        What sort of result it is, for the top of its page.
    """

    alert: str = ""
    verdict: Verdict | None = None
    answer: str = ""
    summary: Sequence[str]
    subject: Subject
    effort: str
    promise: str
    tables: Sequence[Table]
    definitions: Sequence[str]
    remarks: Sequence[str]
    kind: str


def without_repeats(rows: Iterable[Sequence[str]], columns: int) -> list[list[str]]:
    """With each of the first ``columns`` blank if it, and all before it, repeat the row above."""
    shown_rows = []
    above: Sequence[str] = ()
    for row in rows:
        shown = list(row)
        for column, cell_above in enumerate(above[:columns]):
            if row[column] != cell_above:
                break
            shown[column] = ""
        shown_rows.append(shown)
        above = row
    return shown_rows
