"""Results laid out as plain text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence

from evaluators.render import report as report_content
from evaluators.render import wording
from evaluators.render.content import Content
from evaluators.results.findings import Findings

_LINE_WIDTH = 96
_COLUMN_GAP = "  "
#: Control characters, line breaks, and the marks that reverse the text after them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
#: Stands for a space at which a line must not break. `inert` leaves none in any text.
_GLUE = "\0"
_ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")  # combining marks, and joiners


class _LaidOut(str):
    """Text that `page` must not wrap."""


def render(report: Findings) -> str:
    return laid_out(report_content.content(report))


def laid_out(content: Content) -> str:
    parts = [content.alert]
    if content.verdict is not None:
        parts.append(f"{content.verdict.upper()}: {content.answer}")
    parts.append(_lines(content.summary))
    subject = content.subject
    parts.append(_lines([subject.title, *subject.details, f"{content.effort} {content.promise}"]))
    for item in content.tables:
        if item.title:
            parts.append(f"{item.title}:")
        parts.append(table(item.header, item.rows, item.labels))
        parts.append(item.caption)
    return page(*parts, bullets(content.definitions), bullets(content.remarks))


def page(*parts: str) -> str:
    """Tables and wrapped paragraphs, with a blank line between them. Empty ones are left out."""
    paragraphs: list[str] = []
    for part in filter(None, parts):
        if isinstance(part, _LaidOut):
            paragraphs.append(part)
        else:
            paragraphs.append("\n".join(_wrapped(line) for line in part.split("\n")))
    return "\n\n".join(paragraphs)


def table(header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """A table whose first ``labels`` columns are aligned left, and the rest right."""
    cells = [[inert(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_display_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        padded = []
        for column, cell in enumerate(row):
            padding = " " * (widths[column] - _display_width(cell))
            padded.append(cell + padding if column < labels else padding + cell)
        lines.append(_COLUMN_GAP.join(padded))
    lines.insert(1, "-" * _display_width(lines[0]))
    return _LaidOut("\n".join(f"  {line}".rstrip() for line in lines))


def bullets(lines: Iterable[str]) -> str:
    return _lines(f"- {line}" for line in lines)


def inert(text: str) -> str:
    """Text as one line, with nothing in it that a terminal would obey."""
    return _CONTROL.sub("?", text)


def _lines(lines: Iterable[str]) -> str:
    """A line for each, so that a break in a user's name cannot start a line of its own."""
    return "\n".join(inert(line) for line in lines)


def _wrapped(line: str) -> str:
    glued = wording.OPTION.sub(lambda option: option[0].replace(" ", _GLUE), inert(line))
    wrapped = textwrap.fill(
        glued,
        _LINE_WIDTH,
        subsequent_indent="  " if line.startswith("- ") else "",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace(_GLUE, " ")


def _display_width(text: str) -> int:
    """The columns that a terminal gives to some text."""
    width = 0
    for letter in text:
        if unicodedata.category(letter) not in _ZERO_WIDTH_CATEGORIES:
            width += 2 if unicodedata.east_asian_width(letter) in ("W", "F") else 1
    return width
