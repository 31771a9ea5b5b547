"""A grid's topics in words and in their own units, for comparisons, training runs and sweeps."""

from typing import TypeVar

from evaluators.data.sample import Kind
from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Difference, Topic
from evaluators.measures import CVaR, VaR
from evaluators.render import answers, wording
from evaluators.results.grid import Grid
from evaluators.results.runs import AcrossRuns
from evaluators.results.sweep import WorstScenario

_Result = TypeVar("_Result", Certificate, Difference, AcrossRuns, WorstScenario)


def own_units(grid: Grid, topic: Topic, as_cost: _Result) -> _Result:
    """A result about a topic, with a return no longer negated."""
    return as_cost.negated() if grid.is_negated(topic) else as_cost


def best_known(grid: Grid, topic: Topic) -> dict[str, Certificate]:
    """`Grid.best_known`, in the topic's own units."""
    return {name: own_units(grid, topic, item) for name, item in grid.best_known(topic).items()}


def labels(grid: Grid, topic: Topic, share: float) -> list[str]:
    """The signal and the measure, with which a table's row starts. ``share`` was clipped."""
    return [topic.signal, answers.label(grid.signal(topic), topic.measure, share)]


def phrase(grid: Grid, topic: Topic) -> str:
    """The topic in a sentence, such as "the mean return"."""
    return answers.phrase(grid.signal(topic), topic.measure)


def title(grid: Grid, topic: Topic, share: float) -> str:
    """The topic at the top of a figure."""
    words = wording.capitalised(phrase(grid, topic).removeprefix("the "))
    if share:
        return f"{words}, clipped {wording.percent(share)}"
    return words


def caveats(grid: Grid, topic: Topic, share: float) -> str:
    return answers.caveats(grid.signal(topic), topic.measure, share)


def headlines(grid: Grid) -> list[Topic]:
    """The topics worth a sentence and a figure: those asked for, less a VaR beside a CVaR."""
    asked = [topic for topic, _ in grid.asked()]
    with_cvar = {topic.signal for topic in asked if isinstance(topic.measure, CVaR)}
    shown = []
    for topic in asked:
        is_covered = isinstance(topic.measure, VaR) and topic.signal in with_cvar
        if not is_covered or topic.measure in grid.signal(topic).request.limits:
            shown.append(topic)
    return shown


def is_neutral(grid: Grid, topic: Topic) -> bool:
    """Whether to say "lower" and "higher" of it, and not "better" and "worse".

    An event that is not wanted need not be bad: to terminate is a success in some envs.
    """
    return grid.signal(topic).request.kind is Kind.EVENT and topic.signal not in grid.wanted


def better(grid: Grid, topic: Topic) -> str:
    """The word for the one of two that comes out ahead."""
    return "lower" if is_neutral(grid, topic) else "better"


def winner(grid: Grid, topic: Topic, name: str | None) -> str:
    """The one that came out ahead, if any, for a table's cell."""
    if name is None:
        return "cannot tell"
    return f"rarer in {name}" if is_neutral(grid, topic) else name
