"""A grid's topics in words, for the documents and figures of comparisons and sweeps."""

from dataclasses import replace

from evaluators.data.sample import Kind
from evaluators.inference.certificates import Certificate
from evaluators.inference.differences import Topic
from evaluators.measures import CVaR, Mean, VaR
from evaluators.render import answers, wording
from evaluators.results.grid import Grid


def label(grid: Grid, topic: Topic, share: float) -> str:
    """The measure, for a table's row. ``share`` is what was clipped."""
    return answers.label(grid.signal(topic), _like(grid, topic, share))


def words(grid: Grid, topic: Topic) -> str:
    """The topic as a noun, such as "the mean return"."""
    signal, measure = grid.signal(topic), topic.measure
    if signal.request.kind is Kind.EVENT:
        return f"the probability of {topic.signal}"
    if isinstance(measure, Mean):
        return f"the mean {answers.noun(signal)}"
    if isinstance(measure, CVaR):
        return f"the mean {answers.noun(signal)} of the worst {wording.percent(measure.share)}"
    return f"{label(grid, topic, 0.0)} of the {answers.noun(signal)}"


def title(grid: Grid, topic: Topic, share: float) -> str:
    """For a figure."""
    said = words(grid, topic).removeprefix("the ")
    clipped = f", clipped {wording.percent(share)}" if share else ""
    return said[0].upper() + said[1:] + clipped


def caveats(grid: Grid, topic: Topic, share: float) -> str:
    """The end of a sentence that says how the certified cost is not the plain one."""
    return answers.caveats(grid.signal(topic), _like(grid, topic, share))


def own_units(grid: Grid, topic: Topic, found: Certificate) -> Certificate:
    return grid.signal(topic).in_own_units(found)


def headlines(grid: Grid) -> list[Topic]:
    """The topics worth a sentence and a figure: those asked for, but VaR only without CVaR."""
    asked = [topic for topic, _ in grid.asked()]
    with_cvar = {topic.signal for topic in asked if isinstance(topic.measure, CVaR)}
    return [
        topic
        for topic in asked
        if not (isinstance(topic.measure, VaR) and topic.signal in with_cvar)
        or topic.measure in grid.signal(topic).request.limits
    ]


def comparative(grid: Grid, topic: Topic) -> str:
    """The word for the safer of two. An event that is not wanted may be neither good nor bad."""
    is_event = grid.signal(topic).request.kind is Kind.EVENT
    return "rarer" if is_event and topic.signal not in grid.wanted else "better"


def winner(grid: Grid, topic: Topic, name: str | None) -> str:
    """For a table's column."""
    if name is None:
        return "cannot tell"
    return f"rarer in {name}" if comparative(grid, topic) == "rarer" else name


def _like(grid: Grid, topic: Topic, share: float) -> Certificate:
    return replace(grid.signal(topic).find(topic.measure), share=share)
