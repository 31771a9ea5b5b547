"""`Document`: a comparison or a sweep as text, as HTML or as a figure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from evaluators.render import notes, page, text, wording
from evaluators.render.content import Content
from evaluators.results.findings import Findings
from evaluators.results.grid import Grid

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Of notes that differ only in their numbers, so many are given in full. Of more, only one is.
_MOST_VERSIONS = 2


@dataclass(frozen=True)
class Document:
    """``draw`` puts the results on an empty figure."""

    grid: Grid
    content: Content
    draw: Callable[["Figure"], None]

    def as_text(self) -> str:
        return text.laid_out(self.content)

    def as_fragment(self) -> str:
        return page.fragment_of(self.content)

    def as_page(self) -> str:
        return page.of_grid(self.content, self.draw, list(self.grid.reports.values()))


def effort(grid: Grid, of_whom: str) -> str:
    """As `wording.effort`. ``of_whom`` follows the number of episodes, such as "each"."""
    episodes = f"{wording.counted(grid.episodes, 'episode')} {of_whom}"
    pilot = grid.first.run["episodes_run"] - grid.episodes
    if pilot:
        episodes += f" (after a pilot of {pilot:,})"
    steps = sum(report.transitions for report in grid.reports.values())
    return f"{episodes}, {wording.counted(steps, 'transition')} in all, seed {grid.seed}."


def cell_list(names: list[str]) -> str:
    """Some cells' names, in brackets where they hold commas of their own."""
    return wording.some([f"({name})" if "," in name else name for name in names])


def definitions(grid: Grid) -> list[str]:
    return _merged(grid, notes.definitions)


def remarks(grid: Grid) -> list[str]:
    return _merged(grid, notes.remarks)


def _merged(grid: Grid, notes_of: Callable[[Findings], list[str]]) -> list[str]:
    """The cells' notes, each said once, and with the cells' names unless it is true of them all."""
    reports = grid.reports
    cells_by_note: dict[str, list[str]] = {}
    # The cell with the worst episode speaks first, so that a floor that it suggests suits all.
    for name in sorted(reports, key=lambda name: -reports[name].sample.totals.max()):
        for note in notes_of(reports[name]):
            cells_by_note.setdefault(note, []).append(name)

    def attributed(note: str) -> str:
        cells = cells_by_note[note]
        return note if len(cells) == len(reports) else f"{cell_list(cells)}: {note}"

    versions_by_letters: dict[str, list[str]] = {}
    for note in cells_by_note:
        letters = "".join(filter(str.isalpha, note))
        versions_by_letters.setdefault(letters, []).append(note)
    merged = []
    for versions in versions_by_letters.values():
        if len(versions) <= _MOST_VERSIONS:
            merged += [attributed(note) for note in versions]
        else:
            first, *others = versions
            other_cells = {name for note in others for name in cells_by_note[note]}
            merged.append(
                f"{attributed(first)} Likewise for {len(other_cells):,} more, with other numbers."
            )
    return merged
