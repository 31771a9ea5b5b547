"""`Document`: the words and tables of a comparison or a sweep, as text or as HTML."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from evaluators.inference.certificates import Verdict
from evaluators.render import notes, page, text, wording
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Table(NamedTuple):
    """The first ``labels`` columns are aligned left."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int
    caption: str = ""


@dataclass(frozen=True)
class Document:
    """``answer`` explains the ``verdict``, and ``terms`` the tables."""

    grid: Grid
    kind: str
    subject: str
    summary: list[str]
    effort: str
    tables: list[Table]
    terms: list[str]
    draw: Callable[["Figure"], None]
    verdict: Verdict | None = None
    answer: str = ""

    @property
    def definitions(self) -> list[str]:
        return [*self._of_cells(notes.definitions), *self.terms]

    @property
    def remarks(self) -> list[str]:
        return self._of_cells(lambda report: [*notes.remarks(report), *notes.assumptions(report)])

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of each policy's file, by its path."""
        policies = (report.run["policy"] for report in self.grid.reports.values())
        return {facts["path"]: facts["sha256"] for facts in policies if "sha256" in facts}

    def as_text(self) -> str:
        return text.page(
            f"{self.verdict.upper()}: {self.answer}" if self.verdict else "",
            "\n".join(self.summary),
            f"{self.subject}\n{self.effort}",
            *(part for table in self.tables for part in _table_as_text(table)),
            text.bullets(self.definitions),
            text.bullets(self.remarks),
        )

    def as_fragment(self) -> str:
        return page.templates().get_template("document_notebook.html").render(document=self)

    def as_page(self) -> str:
        from matplotlib.figure import Figure  # it is slow to load

        figure = Figure(layout="constrained")
        self.draw(figure)
        template = page.templates().get_template("document.html")
        return template.render(document=self, image=page.embedded(figure))

    def _of_cells(self, notes_of: Callable[[Findings], list[str]]) -> list[str]:
        """The cells' notes, each said once, and with the cells' names unless it is of them all."""
        reports = self.grid.reports
        cells_by_note: dict[str, list[str]] = {}
        # The cell with the worst episode speaks first, so that a floor that it suggests suits all.
        for name in sorted(reports, key=lambda name: -reports[name].sample.totals.max()):
            for note in notes_of(reports[name]):
                cells_by_note.setdefault(note, []).append(name)
        return _briefly(cells_by_note, len(reports))


def effort(grid: Grid, cells: str) -> str:
    """``cells`` says who ran the episodes, such as "each"."""
    steps = sum(report.transitions for report in grid.reports.values())
    if extra := grid.first.run["episodes_run"] - grid.episodes:
        cells += f", after a pilot of {extra:,}"
    return (
        f"{wording.counted(grid.episodes, 'episode')} {cells}, "
        f"{steps:,} transitions in all, seed {grid.seed}. "
        f"{wording.promise(grid.first, grid.confidence)}"
    )


def without_repeats(rows: Iterable[Sequence[str]], columns: int) -> list[list[str]]:
    """With each of the first columns blank where it, and all before it, repeat the row above."""
    shown: list[list[str]] = []
    above: Sequence[str] = ()
    for row in rows:
        same = 0
        while same < columns and list(row[: same + 1]) == list(above[: same + 1]):
            same += 1
        shown.append([*[""] * same, *row[same:]])
        above = row
    return shown


def _table_as_text(table: Table) -> tuple[str, ...]:
    return f"{table.title}:", text.table(table.header, table.rows, table.labels), table.caption


def _briefly(cells_by_note: dict[str, list[str]], cells: int) -> list[str]:
    """Of notes that differ only in their numbers, give the first and count the rest."""
    alike: dict[str, list[str]] = {}
    for note in cells_by_note:
        shape = "".join(letter for letter in note if letter.isalpha())
        alike.setdefault(shape, []).append(note)
    said = []
    for versions in alike.values():
        shown = versions if len(versions) <= 2 else versions[:1]
        for note in shown:
            names = cells_by_note[note]
            said.append(note if len(names) == cells else f"{wording.some(names)}: {note}")
        if others := {name for note in versions[len(shown) :] for name in cells_by_note[note]}:
            said[-1] += f" {len(others):,} more are like this, with other numbers."
    return said
