"""Reports as plain text."""

import io
import re
import textwrap
from collections.abc import Iterable, Sequence

from evaluators.render import answers, notes, off_policy, wording
from evaluators.results.findings import Findings

_WIDTH = 96
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class _Table(str):
    """Text that is laid out already."""


def inert(line: str) -> str:
    """Text with nothing in it that a terminal would obey."""
    return _CONTROL.sub("?", line)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """A table whose first ``labels`` columns are aligned left."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(header):
        grid.add_column(name, justify="left" if index < labels else "right")
    for row in rows:
        grid.add_row(*(Text(inert(cell)) for cell in row))
    buffer = io.StringIO()
    Console(file=buffer, width=400, color_system=None, force_jupyter=False).print(grid)
    lines = buffer.getvalue().replace("─", "-").splitlines()
    return _Table("\n".join("  " + line.rstrip() for line in lines))


def page(*parts: str) -> str:
    """Tables and wrapped paragraphs, with empty ones left out."""
    return "\n\n".join(
        part if isinstance(part, _Table) else _wrapped(part) for part in parts if part
    )


def _wrapped(paragraph: str) -> str:
    return "\n".join(
        textwrap.fill(
            inert(line),
            _WIDTH,
            subsequent_indent="  " * line.startswith("- "),
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in paragraph.split("\n")
    )


def results(report: Findings) -> tuple[Sequence[str], list[Sequence[str]]]:
    """The header and the rows of a report's table. A signal is named on its first row."""
    rows = answers.rows(report)
    width = len(answers.Row._fields) - (report.verdict is None)
    shown: list[Sequence[str]] = []
    for index, row in enumerate(rows):
        repeats = index and row.signal == rows[index - 1].signal
        shown.append((row._replace(signal="") if repeats else row)[:width])
    return answers.Row._fields[:width], shown


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def render(report: Findings) -> str:
    return page(
        off_policy.alert(report),
        f"{report.verdict.upper()}: {answers.verdict(report)}" if report.verdict else "",
        "\n".join(answers.summary(report)),
        f"{wording.subject(report)}\n{wording.effort(report)} {wording.promise(report)}",
        table(*results(report), labels=2),
        bullets(notes.definitions(report)),
        bullets([*notes.remarks(report), *notes.assumptions(report)]),
    )
