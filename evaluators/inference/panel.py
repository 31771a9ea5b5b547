"""`Panel`: a request for each signal, all under one confidence."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from evaluators.data.sample import Kind
from evaluators.data.signals import DEFAULT_SIGNALS, Signal
from evaluators.inference import spending
from evaluators.inference.limits import refuse_low_level
from evaluators.inference.request import Request, as_measure
from evaluators.measures import Exceedance, Measure
from evaluators.measures.base import SPELLINGS
from mcp_gym import checks as check

#: A measure, a signal's name, both as a pair, or both as ``"name:measure"``.
Key = Measure | str | tuple[str, Measure | str]
Limits = Mapping[Any, float]


class Address(NamedTuple):
    """What a key stands for. If it ``names_signal``, values are in the signal's own units."""

    signal: str
    measure: Measure | str
    names_signal: bool


@dataclass(frozen=True)
class Panel:
    """Build one with `Panel.of`.

    If ``has_main``, the first signal is that of the arguments ``measures`` and ``cost``. A key that
    names no signal is then one of its measures, as a cost.
    """

    requests: Mapping[str, Request]
    has_main: bool = True

    @classmethod
    def of(
        cls,
        signals: Mapping[str, Signal],
        confidence: Any,
        side: Any,
        method: Any,
        *,
        has_main: bool,
    ) -> "Panel":
        requests = {}
        for name, signal in signals.items():
            if name.lower() in SPELLINGS:
                raise ValueError(f"the signal {name!r} has the name of a measure; choose another")
            requests[name] = Request.of(
                signal.measures, confidence, side, method, kind=signal.kind, clip=signal.clip
            )
        panel = cls(requests, has_main)
        for name, request in list(requests.items())[has_main:]:
            for measure in request.measures:
                _refuse_exceedance(name, request, measure)
        return panel._shared()

    @property
    def first(self) -> Request:
        return next(iter(self.requests.values()))

    @property
    def confidence(self) -> float:
        return self.first.confidence

    @property
    def asked(self) -> dict[str, Request]:
        """The requests that the user made."""
        return {name: request for name, request in self.requests.items() if not request.optional}

    @property
    def limited(self) -> dict[str, Request]:
        return {name: request for name, request in self.requests.items() if request.limits}

    def changed(self, **changes: Any) -> "Panel":
        """With these attributes in every request."""
        requests = {name: replace(request, **changes) for name, request in self.requests.items()}
        return replace(self, requests=requests)

    def with_defaults(self) -> "Panel":
        """With the signals that a default report has, if the env turns out to have them."""
        added = {name: self._default(name) for name in DEFAULT_SIGNALS}
        added = {name: replace(request, optional=True) for name, request in added.items()}
        return replace(self, requests={**self.requests, **added})._shared()

    def only(self, names: Collection[str]) -> "Panel":
        requests = {name: request for name, request in self.requests.items() if name in names}
        return replace(self, requests=requests)._shared()

    def address(self, key: Key) -> Address:
        """Split a key. An event, or any signal with one measure, needs only its name."""
        name, measure = None, key
        if isinstance(key, tuple) and len(key) == 2:
            name, measure = key
        elif isinstance(key, str):
            head, _, rest = key.strip().partition(":")
            if head in self.requests or head in DEFAULT_SIGNALS:
                name, measure = head, rest
        assert not isinstance(measure, tuple) or name is None
        if name is None:
            return self._unnamed(key)
        if name not in self.requests and not self._may_add(name):
            raise KeyError(f"there is no signal {name!r}; there are {', '.join(self.requests)}")
        if not measure:
            measure, *others = (self.requests.get(name) or self._default(name)).measures
            if others:
                raise KeyError(f"say which measure of {name!r}, as in ({name!r}, {measure!r})")
        return Address(name, measure, names_signal=True)  # type: ignore[arg-type]

    def including(self, key: Key) -> tuple["Panel", str, Measure]:
        """With what a key stands for among the things asked, and its signal and measure."""
        try:
            name, spelling, names_signal = self.address(key)
        except KeyError as error:
            raise ValueError(error.args[0]) from None
        measure = as_measure(spelling)
        request = (self.requests.get(name) or self._default(name)).including(measure)
        if names_signal:
            _refuse_exceedance(name, request, measure)
        requests = {**self.requests, name: replace(request, optional=False)}
        return replace(self, requests=requests)._shared(), name, measure

    def with_limits(self, at_most: Limits | None, at_least: Limits | None) -> "Panel":
        panel = self
        for argument, limits in (("limits", at_most), ("at_least", at_least)):
            if limits is not None and not isinstance(limits, Mapping):
                raise TypeError(
                    f"{argument} must be a dict like {{CVaR(0.95): 12}}, got {limits!r}"
                )
            for key, value in (limits or {}).items():
                panel = panel._with_limit(key, value, at_least=argument == "at_least")
        return panel._shared()

    def _with_limit(self, key: Key, value: Any, *, at_least: bool) -> "Panel":
        panel, name, measure = self.including(key)
        request = panel.requests[name]
        limit = check.number(f"the limit on {measure}", value)
        refuse_low_level(measure)
        if measure in request.limits:
            raise ValueError(f"there are two limits on {measure} of {name!r}; keep one")
        is_return = request.kind is Kind.RETURN and measure.in_cost_units
        if is_return and at_least:
            limit = 0.0 - limit
        elif is_return and self.address(key).names_signal:
            raise ValueError(
                f"limits gives the most that a measure may be, but {name!r} is a return, of which "
                "more is better; use at_least (--at-least)"
            )
        elif at_least and request.kind is Kind.EVENT:
            request = replace(request, at_least=frozenset([measure]), side="both")
            if limit >= 1:
                raise ValueError(f"no run can show that {name!r} has a probability of {limit:g}")
        elif at_least:
            raise ValueError(
                f"at_least is for a return or an event, but more is worse for {measure} of "
                f"{name!r}; use limits (--limit)"
            )
        request = replace(request, limits={**request.limits, measure: limit})
        return replace(panel, requests={**panel.requests, name: request})

    def _unnamed(self, key: Any) -> Address:
        if not self.has_main:
            raise KeyError(
                f"{key!r} names none of the signals ({', '.join(self.requests)}); give a signal's "
                f"name, or a pair such as {(next(iter(self.requests)), self.first.measures[0])!r}"
            )
        return Address(next(iter(self.requests)), key, names_signal=False)

    def _may_add(self, name: str) -> bool:
        return self.has_main and name in DEFAULT_SIGNALS

    def _default(self, name: str) -> Request:
        signal, first = DEFAULT_SIGNALS[name], self.first
        method = first.method if first.method in ("band", "dkw", "bootstrap") else "auto"
        return Request.of(
            signal.measures, first.confidence, "both", method, kind=signal.kind, clip=first.clip
        )

    def _shared(self) -> "Panel":
        """With each signal's share of the error."""
        limited = {name: len(request.limits) for name, request in self.limited.items()}
        asked: dict[str, int] = {}
        unasked: dict[str, int] = {}
        for name, request in self.requests.items():
            if name not in limited:
                (unasked if request.optional else asked)[name] = len(request.measures)
        shares = spending.over_signals(limited, asked, unasked)
        requests = {name: replace(item, share=shares[name]) for name, item in self.requests.items()}
        return replace(self, requests=requests)


def _refuse_exceedance(name: str, request: Request, measure: Measure) -> None:
    if request.kind is Kind.RETURN and isinstance(measure, Exceedance):
        raise ValueError(
            f"{measure} is for a cost, but {name!r} is a return; Below(x) is the chance of a "
            "return under x"
        )
