"""`Findings`: the contents of a report, as plain data."""

import contextlib
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import metadata
from typing import Any

import gymnasium

from evaluators.data.sample import CostSample, Kind
from evaluators.inference import off_policy
from evaluators.inference.certificates import Certificate, Verdict, WidthParts, overall
from evaluators.inference.panel import Key, Panel
from evaluators.inference.request import Request, as_measure, evidence_of
from evaluators.inference.spending import at_its_look
from evaluators.measures import Measure
from evaluators.results.collection import Collection

_LIBRARIES = ("mcp-gym", "gymnasium", "numpy", "scipy", "numba")
#: Those that also matter, by the kind of policy.
_POLICY_LIBRARIES = {
    "agent": ("stable-baselines3", "sb3-contrib", "torch"),
    "onnx": ("onnxruntime",),
}
#: The physics behind a registered env, by a word in its entry point.
_SIMULATOR_LIBRARIES = {
    "mujoco": ("mujoco",),
    "box2d": ("box2d", "box2d-py"),
    "ale_py": ("ale-py",),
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
        """The answer to each of the signal's limits."""
        return {
            certificate.measure: self.request.verdict(certificate)
            for certificate in self.certificates
            if certificate.measure in self.request.limits
        }

    @cached_property
    def widths(self) -> dict[Measure, WidthParts]:
        """Each interval's width, split into sampling, truncation and the unseen worst case."""
        evidence = evidence_of(self.sample)
        return {
            certificate.measure: self.request.width_parts(certificate, evidence)
            for certificate in self.certificates
        }

    @cached_property
    def blind_share(self) -> float | None:
        """As `Findings.blind_share`, for this signal."""
        return off_policy.blind_share(self.sample, self.error)

    @property
    def is_return(self) -> bool:
        return self.request.kind is Kind.RETURN

    def in_own_units(self, certificate: Certificate) -> Certificate:
        """A certificate on the cost, as the user thinks of this signal: a return is not negated."""
        if self.is_return:
            certificate = certificate.negated()
        return replace(certificate, signal=self.name)

    def find(self, measure: Measure | str) -> Certificate:
        """The certificate for a measure, or for its spelling, as a cost."""
        certificates = self.certificates
        matches = [item for item in certificates if measure in (item.measure, item.measure.key)]
        if not matches:  # it may be spelled otherwise, or be one that a record has only by name
            parsed = as_measure(measure)
            matches = [item for item in certificates if item.measure.stands_for(parsed)]
        if len(matches) != 1:
            held = ", ".join(item.measure.key for item in certificates)
            raise KeyError(f"the report has no single certificate for {measure}; it has {held}")
        return matches[0]


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The findings on every signal. `Report` adds printing and saving, and describes the fields.

    ``has_main`` says whether the first signal is the evaluator's own cost, which a bare measure
    stands for.
    """

    signals: Mapping[str, SignalFindings]
    has_main: bool
    transitions: int
    run: Mapping[str, Any] = field(default_factory=dict)
    more_episodes: int | None = None
    used_workers: bool = False

    @property
    def first(self) -> SignalFindings:
        """The first signal, to which `sample`, `request` and `widths` belong."""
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
        return tuple(certificate for _, certificate in self.asked())

    def asked(self) -> Iterator[tuple[SignalFindings, Certificate]]:
        """The certificates that were asked for: the main signal's as costs, others in own units."""
        for signal in self.signals.values():
            if signal.request.optional:
                continue
            for certificate in signal.certificates:
                if self.is_main(signal):
                    yield signal, certificate
                else:
                    yield signal, signal.in_own_units(certificate)

    def is_main(self, signal: SignalFindings) -> bool:
        return self.has_main and signal is self.first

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
        if "collection" not in self.run:
            return None
        return Collection.from_plain(self.run["collection"])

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
        """For a policy judged from another's log, a bound on its share of unseen episodes.

        It is the upper bound, at the report's confidence, on the probability of an event that was
        never logged. None if the policy ran the episodes itself.
        """
        if self.sample.course is None:
            return None
        return max(signal.blind_share or 0.0 for signal in self.signals.values())

    @cached_property
    def versions(self) -> dict[str, str]:
        """The versions of the libraries that made the report."""
        kind = self.run.get("policy", {}).get("kind", "")
        versions = {"python": platform.python_version()}
        for name in _LIBRARIES + _POLICY_LIBRARIES.get(kind, ()) + self._simulator_libraries:
            with contextlib.suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        return versions

    @property
    def _simulator_libraries(self) -> tuple[str, ...]:
        spec = gymnasium.registry.get(self.run.get("env", {}).get("name"))
        for word, libraries in _SIMULATOR_LIBRARIES.items():
            if spec is not None and word in str(spec.entry_point):
                return libraries
        return ()

    def __getitem__(self, key: Key) -> Certificate:
        name, measure, names_signal = self.panel.address(key)
        if name not in self.signals:
            raise KeyError(f"the report has no signal {name!r}; it has {', '.join(self.signals)}")
        signal = self.signals[name]
        if names_signal:
            return signal.in_own_units(signal.find(measure))
        return signal.find(measure)

    def __iter__(self) -> Iterator[Certificate]:
        return iter(self.certificates)
