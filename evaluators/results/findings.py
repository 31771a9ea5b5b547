"""`Findings`: the contents of a report, as plain data."""

import contextlib
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from typing import Any

from evaluators.data.sample import CostSample, Kind
from evaluators.inference import off_policy
from evaluators.inference.certificates import Certificate, Verdict, WidthParts, overall
from evaluators.inference.panel import Key, Panel
from evaluators.inference.request import Request, as_measure, evidence_of
from evaluators.inference.spending import at_its_look
from evaluators.measures import Measure
from evaluators.results.collection import Collection

_LIBRARIES = ("mcp-gym", "gymnasium", "numpy", "scipy", "numba")
_POLICY_LIBRARIES = {
    "agent": ("stable-baselines3", "sb3-contrib", "torch"),
    "onnx": ("onnxruntime",),
}


@dataclass(frozen=True, eq=False, repr=False)
class SignalFindings:
    """One signal's certificates, as costs, with the sample and the request behind them."""

    name: str
    certificates: tuple[Certificate, ...]
    sample: CostSample
    request: Request

    @property
    def error(self) -> float:
        """The error of the whole report, once any early stopping is paid for."""
        return at_its_look(self.request.confidence, self.sample)

    @property
    def verdicts(self) -> dict[Measure, Verdict]:
        limited = (found for found in self.certificates if found.measure in self.request.limits)
        return {found.measure: self.request.verdict(found) for found in limited}

    @cached_property
    def widths(self) -> dict[Measure, WidthParts]:
        """Each interval's width, split into sampling, truncation and the unseen worst case."""
        evidence = evidence_of(self.sample)
        return {c.measure: self.request.width_parts(c, evidence) for c in self.certificates}

    @cached_property
    def blind_share(self) -> float | None:
        return off_policy.blind_share(self.sample, self.error)

    @property
    def is_return(self) -> bool:
        return self.request.kind is Kind.RETURN

    def in_own_units(self, found: Certificate) -> Certificate:
        """A certificate as the user thinks of this signal."""
        return replace(found.negated() if self.is_return else found, signal=self.name)

    def find(self, measure: Measure | str) -> Certificate:
        found = [c for c in self.certificates if measure in (c.measure, c.measure.key)]
        if not found:
            wanted = as_measure(measure)
            found = [c for c in self.certificates if c.measure.stands_for(wanted)]
        if len(found) != 1:
            held = ", ".join(c.measure.key for c in self.certificates)
            raise KeyError(f"the report has no single certificate for {measure}; it has {held}")
        return found[0]


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The findings on every signal. `Report` describes each field, and `Panel` ``has_main``."""

    signals: Mapping[str, SignalFindings]
    has_main: bool
    transitions: int
    run: Mapping[str, Any] = field(default_factory=dict)
    more_episodes: int | None = None
    used_workers: bool = False

    @property
    def first(self) -> SignalFindings:
        return next(iter(self.signals.values()))

    @property
    def panel(self) -> Panel:
        return Panel({name: item.request for name, item in self.signals.items()}, self.has_main)

    @property
    def sample(self) -> CostSample:
        return self.first.sample

    @property
    def request(self) -> Request:
        return self.first.request

    @property
    def certificates(self) -> tuple[Certificate, ...]:
        return tuple(found for _, found in self.asked())

    def asked(self) -> Iterator[tuple[SignalFindings, Certificate]]:
        """The certificates that were asked for, each as its key would give it."""
        for signal in self.signals.values():
            is_main = self.has_main and signal is self.first
            for found in () if signal.request.optional else signal.certificates:
                yield signal, found if is_main else signal.in_own_units(found)

    @property
    def episodes(self) -> int:
        return len(self.sample)

    @property
    def confidence(self) -> float:
        return self.request.confidence

    @property
    def seed(self) -> int | None:
        return self.run.get("seed")

    @property
    def collection(self) -> Collection | None:
        """How the episodes were run, and what was checked. None for a log or a version 1 record."""
        return Collection.from_plain(self.run["collection"]) if "collection" in self.run else None

    @property
    def verdict(self) -> Verdict | None:
        """The answer to the report's limits, if it has any."""
        verdicts = [item for signal in self.signals.values() for item in signal.verdicts.values()]
        return overall(verdicts) if verdicts else None

    @property
    def widths(self) -> dict[Measure, WidthParts]:
        """The parts of each width, for the first signal."""
        return self.first.widths

    @property
    def blind_share(self) -> float | None:
        """For a policy that is judged from another's log, the most of its episodes that it misses.

        It is the upper bound, at the report's confidence, for an event that was never logged.
        """
        if self.sample.course is None:
            return None
        return max(signal.blind_share or 0.0 for signal in self.signals.values())

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that made the report."""
        kind = self.run.get("policy", {}).get("kind", "")
        found = {"python": platform.python_version()}
        for name in _LIBRARIES + _POLICY_LIBRARIES.get(kind, ()):
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(name)
        return found

    def __getitem__(self, key: Key) -> Certificate:
        name, measure, names_signal = self.panel.address(key)
        if name not in self.signals:
            raise KeyError(f"the report has no signal {name!r}; it has {', '.join(self.signals)}")
        found = self.signals[name].find(measure)
        return self.signals[name].in_own_units(found) if names_signal else found

    def __iter__(self) -> Iterator[Certificate]:
        return iter(self.certificates)
