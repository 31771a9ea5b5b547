"""`Findings`: the contents of a report, as plain data."""

import contextlib
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from typing import Any

from evaluators.data.sample import CostSample
from evaluators.inference.certificates import Certificate, Verdict, WidthParts, overall
from evaluators.inference.request import Request, as_measure, evidence_of
from evaluators.inference.spending import at_its_look
from evaluators.measures import Measure
from evaluators.results.collection import Collection

_LIBRARIES = ("mcp-gym", "gymnasium", "numpy", "scipy", "numba")
_AGENT_LIBRARIES = ("stable-baselines3", "sb3-contrib", "torch")


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """Certificates, with the sample and the request behind them. `Report` describes each field."""

    certificates: tuple[Certificate, ...]
    sample: CostSample
    request: Request
    transitions: int
    run: Mapping[str, Any] = field(default_factory=dict)
    more_episodes: int | None = None
    used_workers: bool = False

    @property
    def episodes(self) -> int:
        return len(self.sample)

    @property
    def confidence(self) -> float:
        return self.request.confidence

    @property
    def error(self) -> float:
        """The error that the certificates share, once any early stopping is paid for."""
        return at_its_look(self.confidence, self.sample)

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
        limits = self.request.limits
        return overall(self[m].verdict(limit) for m, limit in limits.items()) if limits else None

    @cached_property
    def widths(self) -> dict[Measure, WidthParts]:
        """Each interval's width, split into sampling, truncation and the unseen worst case."""
        evidence = evidence_of(self.sample)
        return {c.measure: self.request.width_parts(c, evidence) for c in self.certificates}

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that made the report."""
        is_agent = self.run.get("policy", {}).get("kind") == "agent"
        found = {"python": platform.python_version()}
        for name in _LIBRARIES + _AGENT_LIBRARIES if is_agent else _LIBRARIES:
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(name)
        return found

    def __getitem__(self, measure: Measure | str) -> Certificate:
        found = [c for c in self.certificates if measure in (c.measure, c.measure.key)]
        if not found:
            wanted = as_measure(measure)
            found = [c for c in self.certificates if c.measure.stands_for(wanted)]
        if len(found) != 1:
            held = ", ".join(c.measure.key for c in self.certificates)
            raise KeyError(f"the report has no single certificate for {measure}; it has {held}")
        return found[0]

    def __iter__(self) -> Iterator[Certificate]:
        return iter(self.certificates)
