"""From the options that say what to certify, to signals, measures and limits."""

from collections.abc import Callable, Sequence
from typing import Any

from evaluators.cli.literals import assignments
from evaluators.data.ranges import negated
from evaluators.data.signals import Cost, Event, Signal, cap_for

Arguments = dict[str, Any]
_IN_RETURNS = {"reward_range": "cost_range", "return_range": "total_range", "floor": "cap"}


def limits(arguments: Arguments) -> Arguments:
    """``limits`` and ``at_least``, where they are given."""
    found = {}
    for name, option in (("limits", "--limit"), ("at_least", "--at-least")):
        if values := by_measure(option, arguments[name]):
            found[name] = values
    return found


def by_measure(option: str, texts: Sequence[str]) -> Arguments:
    pairs = assignments(option, "MEASURE=VALUE, such as cvar:0.95=12", texts)
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"{option} names one measure twice; keep one")
    return dict(pairs)


def declarations(arguments: Arguments) -> Arguments:
    """The ranges and the cap of the cost, whether they were given in costs or in returns."""
    found = {name: arguments.get(name) for name in _IN_RETURNS.values()}
    for in_returns, in_costs in _IN_RETURNS.items():
        value = arguments.get(in_returns)
        if value is None:
            continue
        options = [f"--{name.replace('_', '-')}" for name in (in_returns, in_costs)]
        if found[in_costs] is not None:
            raise ValueError(f"give {options[0]} or {options[1]}, not both")
        if (arguments["cost"] or "reward").partition(":")[0] != "reward":
            raise ValueError(f"{options[0]} is for a return; with this --cost, use {options[1]}")
        found[in_costs] = cap_for(value) if in_returns == "floor" else negated(value)
    return found


def others(arguments: Arguments, source: Callable[[str], Any]) -> dict[str, Signal]:
    """The signals besides the cost. ``source`` turns the text of one into what it stands for."""
    costs = _named("--signal", arguments["signals"])
    ranges = {name: ends for name, *ends in arguments.get("signal_ranges", ())}
    if unknown := ranges.keys() - dict(costs).keys():
        raise ValueError(f"--signal-range names {min(unknown)!r}, but no --signal does")
    found: list[tuple[str, Signal]] = []
    for name, text in costs:
        own = [item.partition(":")[2] for item in arguments["measures"] if _owner(item) == name]
        found.append((name, Cost(source(text), own or None, total_range=ranges.get(name))))
    for option, when in (("events", "ever"), ("final_events", "end")):
        pairs = _named("an event", arguments[option])
        for name, text in pairs:
            found.append((name, Event(source(text), when=when, wanted=name in arguments["wanted"])))
    if unknown := set(arguments["wanted"]) - {name for name, signal in found if signal.wanted}:
        raise ValueError(f"--wanted names {min(unknown)!r}, but no --event or --final-event does")
    if len(dict(found)) < len(found):
        raise ValueError("two signals have one name; rename one")
    return dict(found)


def measures(arguments: Arguments) -> list[str] | None:
    """Those of the cost."""
    names = dict(_named("--signal", arguments["signals"]))
    return [item for item in arguments["measures"] if _owner(item) not in names] or None


def _owner(measure: str) -> str:
    return measure.partition(":")[0].strip()


def _named(option: str, texts: list[str]) -> list[tuple[str, str]]:
    pairs = []
    for text in texts:
        name, sign, source = (part.strip() for part in text.partition("="))
        if not (sign and source):
            raise ValueError(f"{option} takes NAME=WHAT, such as crash=info:crashed, got {text!r}")
        pairs.append((name, source))
    return pairs
