"""`Panel`: everything that one report certifies, which is a `Request` for each signal.

It also reads the keys by which users name a measure of a signal, in limits and in reports.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from evaluators.data.sample import Kind
from evaluators.data.signals import DEFAULT_SIGNALS, Signal, directions
from evaluators.inference import spending
from evaluators.inference.limits import refuse_low_level
from evaluators.inference.request import Request, as_measure
from evaluators.measures import Exceedance, Measure
from evaluators.measures.base import SPELLINGS
from mcp_gym import checks as check

#: A measure, a signal's name, both as a pair, or both as ``"name:measure"``.
Key = Measure | str | tuple[str, Measure | str]
#: A number for each `Key`. A mapping is invariant in its keys, so their type is left open.
Limits = Mapping[Any, float]
Side = Literal["both", "upper", "lower"]
MethodName = Literal["auto", "band", "dkw", "truncation", "reduction", "bootstrap"]

_METHODS_FOR_ANY_MEASURE = ("band", "dkw", "bootstrap")


class Address(NamedTuple):
    """What a key stands for. If it ``names_signal``, values are in the signal's own units."""

    signal: str
    measure: Measure | str
    names_signal: bool


@dataclass(frozen=True)
class Panel:
    """Build one with `Panel.of`.

    If ``has_main``, the first signal is that of the arguments ``measures`` and ``cost``. A key that
    names no signal is then one of its measures, as a cost. ``more_is_better`` has each event whose
    direction is known.
    """

    requests: Mapping[str, Request]
    has_main: bool = True
    more_is_better: Mapping[str, bool] = field(default_factory=dict)
    #: The measures of a return whose limits were given as costs, with no signal named.
    limited_as_costs: frozenset[Measure] = frozenset()

    @classmethod
    def of(
        cls,
        signals: Mapping[str, Signal],
        confidence: float,
        side: str,
        method: str,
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
        panel = cls(requests, has_main, directions(signals))
        for name, request in requests.items():
            if not panel.is_main(name):
                for measure in request.measures:
                    _refuse_exceedance(name, request, measure)
        return panel._with_shares()

    @property
    def first(self) -> Request:
        return next(iter(self.requests.values()))

    @property
    def first_name(self) -> str:
        return next(iter(self.requests))

    def is_main(self, name: str) -> bool:
        return self.has_main and name == self.first_name

    @property
    def confidence(self) -> float:
        return self.first.confidence

    @property
    def asked(self) -> dict[str, Request]:
        """The requests that the user made, without the signals that a default report adds."""
        return {name: request for name, request in self.requests.items() if not request.optional}

    @property
    def limited(self) -> dict[str, Request]:
        """The requests that have limits."""
        return {name: request for name, request in self.requests.items() if request.limits}

    def changed(self, **changes: Any) -> "Panel":
        """With these attributes in every request."""
        requests = {name: replace(request, **changes) for name, request in self.requests.items()}
        return replace(self, requests=requests)

    def with_defaults(self) -> "Panel":
        """With the signals that a default report has, if the env turns out to have them."""
        added = {name: replace(self._default(name), optional=True) for name in DEFAULT_SIGNALS}
        return replace(self, requests={**self.requests, **added})._with_shares()

    def only(self, names: Collection[str]) -> "Panel":
        """With just these signals, which then share all of the error."""
        requests = {name: request for name, request in self.requests.items() if name in names}
        return replace(self, requests=requests)._with_shares()

    def address(self, key: Key) -> Address:
        """Split a key. An event, or any signal with one measure, needs only its name."""
        name, measure = self._split(key)
        if name is None:
            return self._of_main(measure)
        may_be_added = self.has_main and name in DEFAULT_SIGNALS
        if name not in self.requests and not may_be_added:
            raise KeyError(f"there is no signal {name!r}; there are {', '.join(self.requests)}")
        if not measure:
            measure, *others = self._request(name).measures
            if others:
                raise KeyError(f"say which measure of {name!r}, as in ({name!r}, {measure!r})")
        return Address(name, measure, names_signal=True)

    def including(self, key: Key) -> tuple["Panel", str, Measure]:
        """The panel that also asks for what a key stands for, and that signal and measure."""
        try:
            name, spelling, names_signal = self.address(key)
        except KeyError as error:
            raise ValueError(error.args[0]) from None
        measure = as_measure(spelling)
        request = self._request(name).including(measure)
        if names_signal:
            _refuse_exceedance(name, request, measure)
        requests = {**self.requests, name: replace(request, optional=False)}
        return replace(self, requests=requests)._with_shares(), name, measure

    def with_limits(self, at_most: Limits | None, at_least: Limits | None) -> "Panel":
        """With the user's ``limits`` and ``at_least``, whose measures are added if they are new."""
        panel = self
        for key, value in _checked_limits("limits", at_most).items():
            panel = panel._with_limit(key, value, at_least=False)
        for key, value in _checked_limits("at_least", at_least).items():
            panel = panel._with_limit(key, value, at_least=True)
        return panel._with_shares()

    def without_limits(self) -> "Panel":
        panel = self.changed(limits={}, at_least=frozenset())
        return replace(panel, limited_as_costs=frozenset())

    def _with_limit(self, key: Key, value: float, *, at_least: bool) -> "Panel":
        panel, name, measure = self.including(key)
        request = panel.requests[name]
        limit = check.number(f"the limit on {measure}", value)
        refuse_low_level(measure)
        if measure in request.limits:
            raise ValueError(f"there are two limits on {measure} of {name!r}; keep one")
        self._refuse_wrong_way(name, at_least=at_least)

        is_return = request.kind is Kind.RETURN and measure.in_cost_units
        if not at_least:
            if is_return and self.address(key).names_signal:
                raise ValueError(
                    f"limits gives the most that a measure may be, but {name!r} is a return, of "
                    "which more is better; use at_least (--at-least)"
                )
            if is_return:
                panel = replace(panel, limited_as_costs=panel.limited_as_costs | {measure})
        elif is_return:
            limit = 0.0 - limit  # a return of at least x is a cost of at most −x
        elif request.kind is Kind.EVENT:
            if limit >= 1:
                raise ValueError(f"no run can show that {name!r} has a probability of {limit:g}")
            request = replace(request, at_least=frozenset([measure]), side="both")
        else:
            raise ValueError(
                f"at_least is for a return or an event, but more is worse for {measure} of "
                f"{name!r}; use limits (--limit)"
            )

        request = replace(request, limits={**request.limits, measure: limit})
        return replace(panel, requests={**panel.requests, name: request})

    def _refuse_wrong_way(self, name: str, *, at_least: bool) -> None:
        """A limit on the good side of an event would pass the worst policies."""
        more_is_better = self.more_is_better.get(name)
        if more_is_better is True and not at_least:
            raise ValueError(
                f"limits gives the most that a probability may be, but {name!r} is a success, of "
                "which more is better; use at_least (--at-least)"
            )
        if more_is_better is False and at_least:
            raise ValueError(
                f"at_least gives the least that a probability may be, but {name!r} is a failure, "
                "of which less is better; use limits (--limit)"
            )

    def _split(self, key: Key) -> tuple[str | None, Measure | str]:
        """The signal that a key names, if it names one, and the rest of the key."""
        if isinstance(key, tuple):
            if len(key) != 2:
                raise KeyError(f"{key!r} must be a pair of a signal's name and a measure")
            return key
        if isinstance(key, str):
            head, _, rest = key.strip().partition(":")
            if head in self.requests or head in DEFAULT_SIGNALS:
                return head, rest
        return None, key

    def _of_main(self, measure: Measure | str) -> Address:
        if not self.has_main:
            example = (self.first_name, self.first.measures[0])
            raise KeyError(
                f"{measure!r} names none of the signals ({', '.join(self.requests)}); give a "
                f"signal's name, or a pair such as {example!r}"
            )
        return Address(self.first_name, measure, names_signal=False)

    def _request(self, name: str) -> Request:
        return self.requests.get(name) or self._default(name)

    def _default(self, name: str) -> Request:
        """The request for one of `DEFAULT_SIGNALS`, with the first signal's options."""
        signal = DEFAULT_SIGNALS[name]
        first = self.first
        method = first.method if first.method in _METHODS_FOR_ANY_MEASURE else "auto"
        return Request.of(
            signal.measures, first.confidence, "both", method, kind=signal.kind, clip=first.clip
        )

    def _with_shares(self) -> "Panel":
        """With each signal's share of the error."""
        limited = {name: len(request.limits) for name, request in self.limited.items()}
        asked: dict[str, int] = {}
        unasked: dict[str, int] = {}
        for name, request in self.requests.items():
            if name not in limited:
                group = unasked if request.optional else asked
                group[name] = len(request.measures)
        shares = spending.over_signals(limited, asked, unasked)
        requests = {name: replace(item, share=shares[name]) for name, item in self.requests.items()}
        return replace(self, requests=requests)


def _checked_limits(argument: str, limits: Limits | None) -> Limits:
    if limits is None:
        return {}
    if not isinstance(limits, Mapping):
        raise TypeError(f"{argument} must be a dict like {{CVaR(0.95): 12}}, got {limits!r}")
    return limits


def _refuse_exceedance(name: str, request: Request, measure: Measure) -> None:
    if request.kind is Kind.RETURN and isinstance(measure, Exceedance):
        raise ValueError(
            f"{measure} is for a cost, but {name!r} is a return; Below(x) is the chance of a "
            "return under x"
        )
