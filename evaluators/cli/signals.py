"""From the options that say what to certify, to signals, measures, ranges and limits."""

from collections.abc import Callable, Sequence
from typing import Literal

from evaluators.cli.arguments import Arguments, named_texts, refuse_repeats
from evaluators.cli.literals import assignments
from evaluators.data.ranges import negated
from evaluators.data.signals import Cost, Event, Signal, SignalSource, cap_for
from evaluators.data.tails import NoisyCosts, SubExponential, SubGaussian

#: Each declaration about a return, and the one about the cost that says the same.
_COST_COUNTERPARTS = {"reward_range": "cost_range", "return_range": "total_range", "floor": "cap"}
_SIGNAL_FORM = "NAME=WHAT, such as crash=info:crashed"


def limits(arguments: Arguments) -> Arguments:
    """The library's ``limits`` and ``at_least``, where they are given."""
    both = {
        "limits": by_measure("--limit", arguments["limits"]),
        "at_least": by_measure("--at-least", arguments["at_least"]),
    }
    return {name: values for name, values in both.items() if values}


def by_measure(option: str, texts: Sequence[str]) -> Arguments:
    """The value in each ``MEASURE=VALUE``, by the measure's spelling."""
    pairs = assignments(option, "MEASURE=VALUE, such as cvar:0.95=12", texts)
    refuse_repeats(option, [measure for measure, _ in pairs])
    return dict(pairs)


def main_measures(arguments: Arguments) -> list[str] | None:
    """The measures of the main cost: those that do not start with the name of a ``--signal``."""
    signals = dict(_sources("--signal", arguments["signals"]))
    return [text for text in arguments["measures"] if _prefix(text) not in signals] or None


def main_declarations(arguments: Arguments) -> Arguments:
    """The main cost's ranges, cap and tail, whether they were given in costs or in returns."""
    declared = {name: arguments.get(name) for name in _COST_COUNTERPARTS.values()}
    is_return = (arguments["cost"] or "reward").partition(":")[0] == "reward"
    for of_return, of_cost in _COST_COUNTERPARTS.items():
        value = arguments.get(of_return)
        if value is None:
            continue
        if declared[of_cost] is not None:
            raise ValueError(f"give {_option(of_return)} or {_option(of_cost)}, not both")
        if not is_return:
            raise ValueError(
                f"{_option(of_return)} is for a return; with this --cost, use {_option(of_cost)}"
            )
        if of_return == "floor":
            declared[of_cost] = cap_for(value)
        else:
            declared[of_cost] = negated(value)
    return declared | {"tail": _tail(arguments)}


def other_signals(
    arguments: Arguments, source_of: Callable[[str], SignalSource]
) -> dict[str, Signal]:
    """The signals besides the main cost. ``source_of`` gives the source that a text stands for."""
    signals = [*_costs(arguments, source_of), *_events(arguments, source_of)]
    by_name = dict(signals)
    if len(by_name) < len(signals):
        raise ValueError("two signals have one name; rename one")
    return by_name


def source_texts(arguments: Arguments) -> dict[str, str]:
    """The source of each signal besides the main cost, as it was typed, by the signal's name."""
    texts = [*arguments["signals"], *arguments["events"], *arguments["final_events"]]
    return dict(_sources("a signal", texts))


def _costs(
    arguments: Arguments, source_of: Callable[[str], SignalSource]
) -> list[tuple[str, Signal]]:
    sources = _sources("--signal", arguments["signals"])
    declared = arguments.get("signal_ranges", ())
    refuse_repeats("--signal-range", [name for name, _, _ in declared])
    ranges = {name: (low, high) for name, low, high in declared}
    unknown = ranges.keys() - dict(sources).keys()
    if unknown:
        raise ValueError(f"--signal-range names {min(unknown)!r}, but no --signal does")
    costs: list[tuple[str, Signal]] = []
    for name, source in sources:
        own = [text for text in arguments["measures"] if _prefix(text) == name]
        measures = [text.partition(":")[2] for text in own] or None
        costs.append((name, Cost(source_of(source), measures, total_range=ranges.get(name))))
    return costs


def _events(
    arguments: Arguments, source_of: Callable[[str], SignalSource]
) -> list[tuple[str, Signal]]:
    sources_by_when: dict[Literal["ever", "end"], list[tuple[str, str]]] = {
        "ever": _sources("--event", arguments["events"]),
        "end": _sources("--final-event", arguments["final_events"]),
    }
    names = {name for sources in sources_by_when.values() for name, _ in sources}
    directions = _directions(arguments, names)
    return [
        (name, Event(source_of(source), when=when, wanted=directions.get(name)))
        for when, sources in sources_by_when.items()
        for name, source in sources
    ]


def _directions(arguments: Arguments, events: set[str]) -> dict[str, bool]:
    """Whether each event is a success, for those of which the user has said."""
    directions: dict[str, bool] = {}
    for option, is_wanted in (("wanted", True), ("unwanted", False)):
        for name in arguments.get(option, ()):
            if name not in events:
                raise ValueError(f"--{option} names {name!r}, but no --event or --final-event does")
            if directions.get(name, is_wanted) != is_wanted:
                raise ValueError(f"both --wanted and --unwanted name {name!r}; keep one")
            directions[name] = is_wanted
    return directions


def _tail(arguments: Arguments) -> SubExponential | NoisyCosts | None:
    sigma = arguments.get("sub_gaussian")
    sigma_and_scale = arguments.get("sub_exponential")
    step_means = arguments.get("step_means")
    tail: SubExponential
    if sigma is not None and sigma_and_scale:
        raise ValueError("give --sub-gaussian or --sub-exponential, not both")
    if sigma is not None:
        tail = SubGaussian(sigma)
    elif sigma_and_scale:
        tail = SubExponential(*sigma_and_scale)
    elif step_means:
        raise ValueError("--step-means needs --sub-gaussian or --sub-exponential for the noise")
    else:
        return None
    if step_means:
        return NoisyCosts(step_means, tail)
    return tail


def _sources(option: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    """The name and the source in each ``NAME=WHAT``."""
    pairs = named_texts(option, _SIGNAL_FORM, texts)
    for name, source in pairs:
        if not source:
            raise ValueError(f"{option} takes {_SIGNAL_FORM}, got '{name}='")
    return pairs


def _prefix(measure: str) -> str:
    """What comes before a measure's first colon, which may be a signal's name."""
    return measure.partition(":")[0].strip()


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
