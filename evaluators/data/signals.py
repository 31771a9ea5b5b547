"""Signals: the things that are measured of each episode.

Inside the library every signal is a cost, so that higher is worse: a return is negated, and an
event is 1 if it happens. Results turn them back at the last moment.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal, Protocol

from evaluators.data.declarations import Declarations
from evaluators.data.ranges import negated
from evaluators.data.sample import CostSample, Kind
from evaluators.data.tails import NoisyCosts, SubExponential
from mcp_gym import checks as check
from mcp_gym.aliases import Range

#: A name, or a function of (observation, action, reward, next_observation, terminated, info).
SignalSource = str | Callable[..., Any]
_NAME = re.compile(r"[^\W\d][\w-]*")
_SUCCESS = ("success", "is_success")
_SUCCESS_KEYS = tuple(f"info:{key}" for key in _SUCCESS)


class _Measure(Protocol):
    """A `Measure`, which this layer lies below."""

    @property
    def key(self) -> str: ...


#: One or more measures, or their spellings. None stands for the default ones.
Measures = Iterable[_Measure | str] | _Measure | str | None


class When(str, Enum):
    """The steps at which an event counts."""

    EVER = "ever"
    END = "end"


@dataclass(frozen=True)
class Signal:
    """The base of `Return`, `Cost` and `Event`. ``declared`` is in costs."""

    kind: Kind
    source: SignalSource | None
    measures: Measures = None
    declared: Declarations = field(default_factory=Declarations)
    clip: float | None = None
    when: When | None = None
    wanted: bool | None = None


class Return(Signal):
    """The sum of an episode's rewards. Its results and its limits are in returns.

    So its CVaR at 0.95 is the mean of the lowest 5% of returns, and ``low`` is the safe side.

    Parameters
    ----------
    measures
        What to certify. The default is the mean, and VaR and CVaR at 0.95.
    floor
        Certify max(return, floor): any worse episode counts as the floor.
    reward_range, return_range
        Promises about one step's reward, and about an episode's return.
    tail, clip
        As for `RiskEvaluator`.
    column
        In a log, the column of returns or rewards, if it is not found by its name.
    """

    def __init__(
        self,
        measures: Measures = None,
        *,
        floor: float | None = None,
        reward_range: Range | None = None,
        return_range: Range | None = None,
        tail: SubExponential | None = None,
        clip: float | None = None,
        column: str | None = None,
    ) -> None:
        if isinstance(tail, NoisyCosts):
            raise TypeError("NoisyCosts describes costs; use Cost('reward', tail=...) for it")
        declared = Declarations.of(
            cost_range=negated(check.interval("reward_range", reward_range)),
            total_range=negated(check.interval("return_range", return_range)),
            tail=tail,
            cap=cap_for(floor),
        )
        super().__init__(Kind.RETURN, column, measures, declared, checked_clip(clip))


class Cost(Signal):
    """The sum of a cost over an episode, such as a constraint's.

    Parameters
    ----------
    source
        ``"info:KEY"``, ``"termination"``, ``"reward"`` (negated), a function as for ``cost=``, or
        a log's column. By default, the info key or the column that is named as the signal is.
    measures
        What to certify. The default is the mean, and VaR and CVaR at 0.95.
    cost_range, total_range, tail, cap, clip
        As for `RiskEvaluator`.
    """

    def __init__(
        self,
        source: SignalSource | None = None,
        measures: Measures = None,
        *,
        cost_range: Range | None = None,
        total_range: Range | None = None,
        tail: SubExponential | NoisyCosts | None = None,
        cap: float | None = None,
        clip: float | None = None,
    ) -> None:
        declared = Declarations.of(cost_range, total_range, tail, cap)
        super().__init__(Kind.COST, source, measures, declared, checked_clip(clip))


class Event(Signal):
    """Something that happens in an episode or does not. Its probability is certified.

    Parameters
    ----------
    source
        ``"info:KEY"``, ``"termination"``, a comparison such as ``"reward <= -100"`` or
        ``"info:speed > 3"``, a function as for ``cost=``, or a log's column. By default, the info
        key or the column that is named as the signal is.
    when
        ``"ever"`` if it counts at any step, or ``"end"`` if only at the last.
    wanted
        True for a success, of which more is better, and False for a failure. Comparisons, gates
        and sweeps need it, to know which way is worse. By default, an event whose name or key is
        ``success`` or ``is_success`` is wanted, and any other is undeclared.
    """

    def __init__(
        self,
        source: SignalSource | None = None,
        *,
        when: Literal["ever", "end"] = "ever",
        wanted: bool | None = None,
    ) -> None:
        check.choice("when", when, [item.value for item in When])
        if not isinstance(wanted, bool | None):
            raise TypeError(f"wanted must be True or False, got {wanted!r}")
        super().__init__(Kind.EVENT, source, when=When(when), wanted=wanted)


class SignalSamples(dict[str, CostSample]):
    """A sample of the same episodes for each of some ``signals``, by name."""

    def __init__(self, samples: Mapping[str, CostSample], signals: Mapping[str, Signal]) -> None:
        super().__init__(samples)
        self.signals = signals


def with_main(
    signals: Mapping[str, Signal],
    cost: SignalSource | None,
    measures: Measures,
    declared: Declarations,
    floor: object,
    *,
    is_a_cost_process: bool,
) -> dict[str, Signal]:
    """The signals, led by the main one: that of the arguments ``cost``, ``measures`` and so on.

    The negated reward is shown as a return, unless the env is a cost process of `mcp_gym`.
    """
    if cost is None:
        cost = "reward"
    is_return = isinstance(cost, str) and cost == "reward" and not is_a_cost_process
    kind = Kind.RETURN if is_return else Kind.COST
    if floor is not None:
        if not is_return or declared.cap is not None:
            raise ValueError("floor is for a return, and is a cap with its sign changed; give cap")
        declared = replace(declared, cap=cap_for(floor))
    if kind.value in signals:
        raise ValueError(
            f"there is a signal {kind.value!r}, and arguments such as measures or cap describe "
            "another of that name; give them to the signal"
        )
    return {kind.value: Signal(kind, cost, measures, declared), **signals}


def arranged(
    signals: Mapping[str, Signal], clip: float | None, *, has_main: bool
) -> dict[str, Signal]:
    """With events last, unless one is the main signal, and ``clip`` where a signal has none."""
    names = list(signals)
    if not has_main:
        names.sort(key=lambda name: signals[name].kind is Kind.EVENT)
    return {name: _with_default_clip(signals[name], clip) for name in names}


def _with_default_clip(signal: Signal, clip: float | None) -> Signal:
    # Not `replace`, which would call a subclass's constructor, with its other arguments.
    fields = dict(vars(signal))
    fields["clip"] = signal.clip or clip
    return Signal(**fields)


def directions(signals: Mapping[str, Signal]) -> dict[str, bool]:
    """Whether more is better, for each event of which that is known, default ones included."""
    every_signal = {**DEFAULT_SIGNALS, **signals}
    found = {name: _is_wanted(name, signal) for name, signal in every_signal.items()}
    return {name: is_wanted for name, is_wanted in found.items() if is_wanted is not None}


def wanted_events(signals: Mapping[str, Signal]) -> frozenset[str]:
    """The names of the events of which more is better."""
    return frozenset(name for name, is_wanted in directions(signals).items() if is_wanted)


def refuse_undirected(signals: Mapping[str, Signal], exempt: Collection[str] = ()) -> None:
    """Refuse an event that could be a success or a failure, where a result would rank by it."""
    for name, signal in signals.items():
        if signal.kind is Kind.EVENT and _is_wanted(name, signal) is None and name not in exempt:
            raise ValueError(
                f"the event {name!r} could be a failure or a success, so which way is worse is not "
                f"known; give its Event wanted=False for a failure (--unwanted {name}), or "
                f"wanted=True for a success (--wanted {name})"
            )


def _is_wanted(name: str, signal: Signal) -> bool | None:
    """Whether more of an event is better. None if nothing says so, or if it is no event."""
    if signal.kind is not Kind.EVENT:
        return None
    if signal.wanted is None and (name in _SUCCESS or signal.source in _SUCCESS_KEYS):
        return True
    return signal.wanted


def checked_signals(signals: object) -> dict[str, Signal]:
    if not isinstance(signals, Mapping) or not signals:
        raise TypeError(
            f"signals must be a dict like {{'crash': Event('info:crashed')}}, got {signals!r}"
        )
    for name, signal in signals.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ValueError(f"a signal's name must be one word, such as 'crash', got {name!r}")
        if not isinstance(signal, Signal):
            raise TypeError(f"the signal {name!r} must be a Return, Cost or Event, got {signal!r}")
    return dict(signals)


def checked_clip(clip: object) -> float | None:
    return None if clip is None else check.number("clip", clip, "(0, 0.5)")


def cap_for(floor: object) -> float | None:
    """The cap on the cost that is a floor under the return."""
    return None if floor is None else 0.0 - check.number("floor", floor)


#: What a default report adds to the return, where the env has it.
DEFAULT_SIGNALS: Mapping[str, Signal] = {
    "cost": Cost("info:cost", ["mean", "cvar:0.95"]),
    "success": Event("info:is_success", when="end"),
    "terminated": Event("termination", when="end"),
}
