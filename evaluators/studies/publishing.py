"""`Published`: how the result of a study of several cells is shown, saved and compared."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

from evaluators.measures import Measure
from evaluators.render.document import Document
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.results.grid import Grid
from evaluators.studies.report import Report, keeping_cached, refuse_unreadable_run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Self = TypeVar("_Self", bound="Published")


@dataclass(frozen=True, eq=False, repr=False)
class Published(Grid, ABC):
    """What `Comparison`, `RunsComparison` and `Sweep` offer alike."""

    reports: Mapping[str, Report]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Published) and self._plain() == other._plain()

    def __repr__(self) -> str:
        return self._document().as_text()

    def _repr_html_(self) -> str:
        return self._document().as_fragment()

    def to_json(self, path: StrPath | None = None) -> str:
        """The record, with each cell's own. With ``path``, also write it there, atomically."""
        return write_text(path, record.strict_json(self._plain()) + "\n")

    def to_html(self, path: StrPath | None = None) -> str:
        """One self-contained page for a reviewer. With ``path``, also write it there."""
        return write_text(path, self._document().as_page())

    def plot(self) -> "Figure":
        """The results as a figure, managed by pyplot so that ``plt.show()`` shows it."""
        from matplotlib import pyplot  # it is slow to load

        figure = pyplot.figure(layout="constrained")
        self._document().draw(figure)
        return figure

    def recomputed(self: _Self, measures: Iterable[Measure] = ()) -> _Self:
        """With everything computed afresh from the samples and the confidence.

        ``measures`` is as for `Report.recomputed`.
        """
        given = list(measures)
        # Each cell's confidence is derived again, so that a record cannot overstate it.
        confidence = self._confidence_of_each()
        reports = {
            name: _at_confidence(report, confidence).recomputed(given)
            for name, report in self.reports.items()
        }
        return replace(self, reports=reports)

    def _checked(self: _Self, path: StrPath) -> _Self:
        """A result that was loaded from ``path``, unless it cannot be shown."""
        for report in self.reports.values():
            refuse_unreadable_run(report, path)
        return self

    @abstractmethod
    def _confidence_of_each(self) -> float:
        """That of each cell's report."""

    @abstractmethod
    def _document(self) -> Document:
        """The text, page and plot."""

    @abstractmethod
    def _plain(self) -> dict[str, Any]:
        """The record, as plain data."""


def _at_confidence(report: Report, confidence: float) -> Report:
    """The report with another confidence in its requests, and its certificates as they were."""
    signals = {}
    for name, signal in report.signals.items():
        request = replace(signal.request, confidence=confidence)
        signals[name] = keeping_cached(replace(signal, request=request), widths=signal.widths)
    return keeping_cached(replace(report, signals=signals), versions=report.versions)
