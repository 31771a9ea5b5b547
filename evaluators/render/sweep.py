"""A sweep, in words and a table."""

from typing import TYPE_CHECKING

from evaluators.inference.certificates import Verdict
from evaluators.inference.differences import Topic
from evaluators.render import answers, topics, wording
from evaluators.render.document import Document, Table, effort, without_repeats
from evaluators.results.sweep import SweepFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def document(found: SweepFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.sweep(figure, found)

    idle = [is_idle(name, found.episodes) for name in found.idle_parameters()]
    where = wording.env(found.first, without=found.parameters)
    if found.first.run["policy"]["kind"] != "none":
        where += f" under {wording.policy(found.first)}"
    return Document(
        found,
        kind="Sweep",
        subject=f"{where}, over {wording.listed(found.parameters)}",
        summary=[*idle, *(_worst(found, topic) for topic in topics.headlines(found))],
        effort=effort(found, f"in each of {wording.counted(len(found.reports), 'scenario')}"),
        tables=[_table(found)],
        terms=["Nothing is certified between the scenarios, or beyond them."],
        draw=draw,
        verdict=found.verdict,
        answer=_answer(found),
    )


def is_idle(parameter: str, episodes: int) -> str:
    return (
        f"The values of {parameter} changed none of {episodes:,} episodes. It may need another "
        "argument to take effect, as LunarLander's wind_power needs enable_wind=True."
    )


def _worst(found: SweepFindings, topic: Topic) -> str:
    worst = found.at_its_worst(topic)
    own = worst.negated() if found.is_negated(topic) else worst
    what = topics.words(found, topic)
    most = "highest" if topics.comparative(found, topic) == "rarer" else "worst"
    size = answers.with_bounds(own.estimate, own.low, own.high)
    caveats = topics.caveats(found, topic, worst.share)
    sentence = f"At its {most}, {what} is {size}{caveats}."
    where = _some([worst.scenario])
    if others := [name for name in worst.candidates if name != worst.scenario]:
        return f"{sentence} That looks to be at {where}, but may be at {_some(others)}."
    return f"{sentence} That is at {where}."


def _some(names: list[str]) -> str:
    """A scenario's name may hold commas."""
    return wording.some([f"({name})" if "," in name else name for name in names])


def _answer(found: SweepFindings) -> str:
    verdict, count = found.verdict, len(found.reports)
    names = [name for name, report in found.reports.items() if report.verdict is verdict]
    if verdict is None:
        return ""
    if verdict is Verdict.PASS:
        return "Every limit holds" + (f" in each of the {count} scenarios." if count > 1 else ".")
    where = f"{len(names)} of {wording.counted(count, 'scenario')}: {_some(names)}."
    if verdict is Verdict.FAIL:
        first = answers.verdict(found.reports[names[0]])
        return f"A limit is broken in {where} At {names[0]}: {first}"
    outlook = answers.outlook(found.episodes, found.more_episodes)
    return f"The limits are not settled in {where} {outlook}"


def _table(found: SweepFindings) -> Table:
    rows = []
    for topic in found.topics:
        for name, certificate in found.best_known(topic).items():
            own = topics.own_units(found, topic, certificate)
            row = [topic.signal, topics.label(found, topic, own.share), name]
            row += wording.interval(own.estimate, own.low, own.high)
            if found.verdict is not None:
                signal = found.reports[name].signals[topic.signal]
                row += [
                    answers.limit(signal, topic.measure),
                    signal.verdicts.get(topic.measure, ""),
                ]
            rows.append(row)
    header = ["signal", "measure", "scenario", "estimate", "low", "high"]
    if found.verdict is not None:
        header += ["limit", "verdict"]
    return Table("Each scenario", header, without_repeats(rows, 2), labels=3)
