"""Certifying episodes that the user already has."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evaluators.data.declarations import Declarations
from evaluators.data.sample import CostSample, Kind
from evaluators.data.signals import (
    Measures,
    Signal,
    SignalSamples,
    arranged,
    checked_clip,
    checked_signals,
)
from evaluators.data.tails import SubExponential
from evaluators.inference.limits import refuse_unfailing
from evaluators.inference.panel import Limits, MethodName, Panel, Side
from evaluators.logs.tables import names
from evaluators.studies.report import Report, reported
from mcp_gym.aliases import Range
from mcp_gym.checks import floats


def certify(
    totals: ArrayLike | CostSample | Mapping[str, ArrayLike | CostSample],
    measures: Measures = None,
    *,
    signals: Mapping[str, Signal] | None = None,
    total_range: Range | None = None,
    tail: SubExponential | None = None,
    cap: float | None = None,
    clip: float | None = None,
    confidence: float = 0.95,
    side: Side = "both",
    method: MethodName = "auto",
    limits: Limits | None = None,
    at_least: Limits | None = None,
) -> Report:
    """Certify the risk of episodes that you already have.

    The episodes must be independent, from one fixed policy, and their number must not have been
    chosen by looking at them. The sample of an audit, or of a run to a width, knows that it was,
    and its bounds pay for that.

    Parameters
    ----------
    totals
        Each episode's total cost, a `CostSample`, or what `read_log` gave. With ``signals``, a dict
        or a DataFrame that has a column for each, in that signal's own units.
    measures
        What to certify. The default is the mean, and VaR and CVaR at 0.95.
    signals, total_range, tail, cap, clip, confidence, side, method
        As for `RiskEvaluator`.
    limits, at_least
        As for `RiskEvaluator.audit`. The report then has a verdict.

    Examples
    --------
    >>> report = certify([0.0] * 500, "cvar:0.95", total_range=(0, 100), side="upper")
    >>> round(report["cvar:0.95"].high, 3)
    15.261
    """
    declared = Declarations.of(total_range=total_range, tail=tail, cap=cap)
    if signals is None and isinstance(totals, SignalSamples):
        signals = totals.signals

    has_main = signals is None
    if has_main:
        if isinstance(totals, Mapping):
            raise TypeError("totals is a dict, so say what each column is, with signals=")
        _refuse_named_returns(totals)
        sample = declared.apply(_as_sample("totals", totals, Kind.COST))
        name = sample.kind.value
        named = {name: Signal(sample.kind, source=None, measures=measures)}
        samples = {name: sample}
    else:
        if measures is not None or declared != Declarations():
            raise ValueError(
                "with signals, give measures and ranges to each signal, not to certify"
            )
        named = checked_signals(signals)
        samples = {name: _column(totals, name, signal) for name, signal in named.items()}

    named = arranged(named, checked_clip(clip), has_main=has_main)
    panel = Panel.of(named, confidence, side, method, has_main=has_main)
    return of_samples(panel.with_limits(limits, at_least), samples)


def of_samples(panel: Panel, samples: Mapping[str, CostSample]) -> Report:
    """Certify a sample for each of the panel's signals, all of the same episodes."""
    for name in panel.requests:
        if name not in samples:
            raise ValueError(f"there is no signal {name!r}; there are {', '.join(samples)}")
    if len({len(sample) for sample in samples.values()}) > 1:
        sizes = ", ".join(f"{len(sample):,} of {name}" for name, sample in samples.items())
        raise ValueError(f"the signals must be of the same episodes, but there are {sizes}")
    first, *others = samples.values()
    if not all(_are_weighted_alike(first, other) for other in others):
        raise ValueError(
            "the signals are not weighted alike, so they may be of different policies; read them "
            "in one call of read_log, with signals="
        )
    transitions = int(samples[panel.first_name].lengths.sum())
    for name, request in panel.limited.items():
        request.refuse_beyond_cap(samples[name].cap)
        refuse_unfailing(request, samples[name].total_range)
    return reported(panel, samples, transitions)


def _are_weighted_alike(one: CostSample, other: CostSample) -> bool:
    if one.course is None or other.course is None:
        return one.course is other.course
    mine, theirs = one.course.decisions, other.course.decisions
    return mine is theirs or mine.same_as(theirs)


def _refuse_named_returns(totals: object) -> None:
    """A column of returns, read as costs, would certify the best episodes in place of the worst."""
    name = getattr(totals, "name", None)  # a pandas Series has one
    if isinstance(name, str) and names.sign(name) == "reward":
        raise ValueError(
            f"totals are costs, but this column is named {name!r}. For returns, pass "
            "read_log(column); if it has been negated, pass column.rename('cost')"
        )


def _column(table: Any, name: str, signal: Signal) -> CostSample:
    """One signal's sample from a dict or a DataFrame, under the signal's declarations."""
    if not hasattr(table, "keys") or name not in table:
        raise ValueError(f"with signals, totals must be a dict or DataFrame that has {name!r}")
    sample = _as_sample(name, table[name], signal.kind)
    if sample.kind is not signal.kind:
        raise ValueError(f"{name!r} is declared a {signal.kind.value}, but its sample is not one")
    # `read_log` has already applied the declarations of the signals that it was given.
    is_declared = isinstance(table, SignalSamples) and table.signals.get(name) == signal
    return sample if is_declared else signal.declared.apply(sample)


def _as_sample(name: str, totals: ArrayLike | CostSample, kind: Kind) -> CostSample:
    if isinstance(totals, CostSample):
        return totals
    values = floats(name, totals) + 0  # a copy, so that the report does not change with the array
    if kind is Kind.RETURN:
        return CostSample.of(0.0 - values, target="the given returns", negated_reward=True)
    if kind is Kind.COST:
        return CostSample.of(values)
    if not np.isin(values, (0, 1)).all():
        raise ValueError(f"{name!r} is an event, so each episode's value must be true or false")
    sample = CostSample.of(values, target="the given value is true", total_range=(0, 1))
    return replace(sample, is_event=True)
