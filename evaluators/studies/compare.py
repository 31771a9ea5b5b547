"""Certified differences between policies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

from evaluators.inference.panel import Key
from evaluators.measures import Measure
from evaluators.render import answers, notes, text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies.report import Report

if TYPE_CHECKING:
    import pandas as pd


class Difference(NamedTuple):
    """The measure of ``first`` less that of ``second``, and an interval that holds it.

    ``safer`` names the policy with the lower risk, or is None if the data cannot tell. For an event
    that is the one in which it is rarer.
    """

    measure: Measure
    first: str
    second: str
    estimate: float
    low: float
    high: float
    safer: str | None


@dataclass(frozen=True, repr=False)
class Comparison:
    """Every policy's certificates and every difference, which all hold together.

    Attributes
    ----------
    reports
        Each policy's report, by name, at its share of the error.
    """

    reports: dict[str, Report]
    confidence: float

    def difference(self, key: Key, first: str, second: str, *, clipped: bool = False) -> Difference:
        """``key`` is as for a `Report`. With ``clipped``, it is between the clipped costs."""
        one, other = self.reports[first][key], self.reports[second][key]
        if clipped:
            if one.clipped is None or other.clipped is None:
                raise KeyError(f"{key!r} has no clipped certificate")
            signal, (one, other) = one.signal, (one.clipped, other.clipped)
        else:
            signal = one.signal
        low, high = one.low - other.high, one.high - other.low
        safer = None
        if not (one.approximate or low <= 0 <= high):
            is_return = signal and self._first.signals[signal].is_return
            more_is_better = bool(is_return and one.measure.in_cost_units)
            safer = first if (low > 0) == more_is_better else second
        return Difference(
            one.measure, first, second, one.estimate - other.estimate, low, high, safer
        )

    @property
    def differences(self) -> list[Difference]:
        """For each pair, one for each of a report's ``certificates``."""
        return [difference for _, difference in self._asked()]

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows())

    def to_json(self, path: StrPath | None = None) -> str:
        """The differences and each policy's record, as strict JSON."""
        data = {
            "format_version": record.OUTPUT_VERSION,
            "confidence": self.confidence,
            "differences": self._rows(),
            "reports": {name: record.to_plain(report) for name, report in self.reports.items()},
        }
        return write_text(path, record.strict_json(data))

    @property
    def _first(self) -> Report:
        return next(iter(self.reports.values()))

    def _asked(self) -> Iterator[tuple[str, Difference]]:
        for pair in combinations(self.reports, 2):
            for found in self._first:
                key = (found.signal, found.measure) if found.signal else found.measure
                yield found.signal, self.difference(key, *pair)

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for signal, item in self._asked():
            row = {**item._asdict(), "measure": item.measure.key}
            rows.append({"signal": signal, **row} if len(self._first.panel.asked) > 1 else row)
        return rows

    def __repr__(self) -> str:
        own = [
            [name, *row[:-1]]
            for name, report in self.reports.items()
            for row in answers.rows(report)
        ]
        gaps = (
            note
            for report in self.reports.values()
            for signal in report.signals.values()
            for note in notes.gaps(signal)
        )
        columns = ["signal", "measure", "estimate", "low", "high"]
        return text.page(
            f"{self._first.episodes:,} episodes each. "
            f"{wording.promise(self._first, self.confidence)}",
            text.table(["difference", *columns, "better"], list(self._shown()), labels=3),
            text.table(["policy", *columns], own, labels=3),
            text.bullets([*notes.definitions(self._first), *dict.fromkeys(gaps)]),
        )

    def _shown(self) -> Iterator[list[str]]:
        for first, second in combinations(self.reports, 2):
            for name, signal in self.reports[first].signals.items():
                if name not in self.reports[second].signals:
                    continue
                for found in signal.certificates:
                    shown = answers.best_known(found)
                    theirs = self.reports[second].signals[name].find(found.measure).clipped
                    if theirs is None or theirs.share != shown.share:
                        shown = found
                    key = name, found.measure
                    item = self.difference(key, first, second, clipped=shown is not found)
                    numbers = wording.interval(item.estimate, item.low, item.high)
                    better = item.safer or "cannot tell"
                    if item.safer and signal.sample.is_event:  # it may be a success or a failure
                        better = f"rarer in {item.safer}"
                    yield [
                        f"{first} - {second}",
                        name,
                        answers.label(signal, shown),
                        *numbers,
                        better,
                    ]


def by_name(policies: Any, least: int) -> dict[str, Any]:
    """Policies by name. Those in a list are named by position."""
    if isinstance(policies, Sequence) and not isinstance(policies, str):
        policies = {f"policy {index}": policy for index, policy in enumerate(policies)}
    if not isinstance(policies, Mapping) or len(policies) < least:
        raise ValueError(f"policies must be a list or dict of at least {least}, got {policies!r}")
    return {str(name): policy for name, policy in policies.items()}
