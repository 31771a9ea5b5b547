"""`Published`: how the result of a study of several cells is shown, saved and compared."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evaluators.measures import Measure
from evaluators.render.document import Document
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies.report import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Published(ABC):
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

    @abstractmethod
    def _document(self) -> Document: ...

    @abstractmethod
    def _plain(self) -> dict[str, Any]: ...


def recomputed_at(
    reports: Mapping[str, Report], confidence: float, measures: Iterable[Measure]
) -> dict[str, Report]:
    """Each cell's report computed afresh, at the confidence that the whole gives it."""
    given, found = list(measures), {}
    for name, report in reports.items():
        signals = {}
        for key, signal in report.signals.items():
            signals[key] = replace(signal, request=replace(signal.request, confidence=confidence))
            vars(signals[key]).update(widths=signal.widths)
        changed = replace(report, signals=signals)
        vars(changed).update(versions=report.versions)
        found[name] = changed.recomputed(given)
    return found
