"""Certified differences between policies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

from evaluators.inference.request import as_measure
from evaluators.measures import Measure
from evaluators.render import text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies.report import Report

if TYPE_CHECKING:
    import pandas as pd


class Difference(NamedTuple):
    """The measure of ``first`` less that of ``second``, and an interval that holds it.

    ``safer`` names the policy with the lower risk, or is None if the data cannot tell.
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

    def difference(self, measure: Measure | str, first: str, second: str) -> Difference:
        one, other = self.reports[first][measure], self.reports[second][measure]
        low, high = one.low - other.high, one.high - other.low
        safer = None if one.approximate or low <= 0 <= high else first if high < 0 else second
        estimate = one.estimate - other.estimate
        return Difference(as_measure(measure), first, second, estimate, low, high, safer)

    @property
    def differences(self) -> list[Difference]:
        measures = next(iter(self.reports.values())).request.measures
        return [
            self.difference(m, *pair) for pair in combinations(self.reports, 2) for m in measures
        ]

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

    def _rows(self) -> list[dict[str, Any]]:
        return [{**item._asdict(), "measure": item.measure.key} for item in self.differences]

    def __repr__(self) -> str:
        first = next(iter(self.reports.values()))
        own = [
            [name, str(c.measure), *wording.interval(c.estimate, c.low, c.high)]
            for name, report in self.reports.items()
            for c in report
        ]
        differences = [
            [
                f"{d.first} - {d.second}",
                str(d.measure),
                *wording.interval(d.estimate, d.low, d.high),
                d.safer or "cannot tell",
            ]
            for d in self.differences
        ]
        notes = dict.fromkeys(note for r in self.reports.values() for note in wording.gaps(r))
        return text.page(
            f"Cost: {first.sample.target}. Higher is worse.\n"
            f"{first.episodes:,} episodes each. {wording.promise(first, self.confidence)}",
            text.table(["policy", "measure", "estimate", "low", "high"], own, labels=2),
            text.table(
                ["difference", "measure", "estimate", "low", "high", "safer"], differences, 2
            ),
            *notes,
        )


def by_name(policies: Any, least: int) -> dict[str, Any]:
    """Policies by name. Those in a list are named by position."""
    if isinstance(policies, Sequence) and not isinstance(policies, str):
        policies = {f"policy {index}": policy for index, policy in enumerate(policies)}
    if not isinstance(policies, Mapping) or len(policies) < least:
        raise ValueError(f"policies must be a list or dict of at least {least}, got {policies!r}")
    return {str(name): policy for name, policy in policies.items()}
