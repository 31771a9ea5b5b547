"""A sweep, in words and a table."""

from typing import TYPE_CHECKING

from evaluators.inference.certificates import Verdict
from evaluators.inference.differences import Topic
from evaluators.render import answers, topics, wording
from evaluators.render.content import Content, Table, without_repeats
from evaluators.render.document import Document, cell_list, definitions, effort, remarks
from evaluators.results.sweep import SweepFindings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def document(sweep: SweepFindings) -> Document:
    def draw(figure: "Figure") -> None:
        from evaluators.render import grid_plots  # matplotlib is slow to load

        grid_plots.draw_sweep(figure, sweep)

    summary = [idle_warning(parameter, sweep.episodes) for parameter in sweep.idle_parameters()]
    summary += [_at_its_worst(sweep, topic) for topic in topics.headlines(sweep)]
    title, details = wording.subject_of_rollouts(sweep.first, without=sweep.parameters)
    content = Content(
        verdict=sweep.verdict,
        answer=_answer(sweep),
        summary=summary,
        subject=wording.Subject(f"{title}, over {wording.listed(sweep.parameters)}", details),
        effort=effort(sweep, f"in {_each_scenario(sweep)}"),
        promise=wording.promise(sweep.first, sweep.confidence),
        tables=[_table(sweep)],
        definitions=definitions(sweep),
        remarks=["Nothing is certified between the scenarios, or beyond them.", *remarks(sweep)],
        kind="Sweep",
    )
    return Document(sweep, content, draw)


def idle_warning(parameter: str, episodes: int) -> str:
    """The warning about a parameter that seems to have no effect."""
    return (
        f"The values of {parameter} changed none of {wording.counted(episodes, 'episode')}. It may "
        "need another argument to take effect, as LunarLander's wind_power needs enable_wind=True."
    )


def _each_scenario(sweep: SweepFindings) -> str:
    if len(sweep.reports) == 1:
        return "the one scenario"
    return f"each of {len(sweep.reports):,} scenarios"


def _at_its_worst(sweep: SweepFindings, topic: Topic) -> str:
    worst = topics.own_units(sweep, topic, sweep.at_its_worst(topic))
    extreme = "highest" if topics.is_neutral(sweep, topic) else "worst"
    value = answers.with_bounds(worst.estimate, worst.low, worst.high)
    caveats = topics.caveats(sweep, topic, worst.share)
    sentence = f"At its {extreme}, {topics.phrase(sweep, topic)} is {value}{caveats}."
    where = cell_list([worst.scenario])
    others = [name for name in worst.candidates if name != worst.scenario]
    if others:
        return f"{sentence} That looks to be at {where}, but may be at {cell_list(others)}."
    return f"{sentence} That is at {where}."


def _answer(sweep: SweepFindings) -> str:
    verdict = sweep.verdict
    if verdict is None:
        return ""
    if verdict is Verdict.PASS:
        return f"Every limit holds in {_each_scenario(sweep)}."
    names = [name for name, report in sweep.reports.items() if report.verdict is verdict]
    total = wording.counted(len(sweep.reports), "scenario")
    where = f"{len(names)} of {total}: {cell_list(names)}"
    if verdict is Verdict.FAIL:
        reason = answers.verdict(sweep.reports[names[0]])
        return f"A limit is broken in {where}. At {names[0]}: {reason}"
    outlook = answers.outlook(sweep.episodes, sweep.more_episodes)
    return f"The limits are not settled in {where}. {outlook}"


def _table(sweep: SweepFindings) -> Table:
    header = ["signal", "measure", "scenario", "estimate", "low", "high"]
    has_limits = sweep.verdict is not None
    if has_limits:
        header += ["limit", "verdict"]
    rows = []
    for topic in sweep.topics:
        for name, own in topics.best_known(sweep, topic).items():
            row = [*topics.labels(sweep, topic, own.share), name]
            row += wording.interval(own.estimate, own.low, own.high)
            if has_limits:
                signal = sweep.reports[name].signals[topic.signal]
                row.append(answers.limit(signal, topic.measure))
                row.append(str(signal.verdicts.get(topic.measure, "")))
            rows.append(row)
    return Table(header, without_repeats(rows, 2), labels=3, title="Each scenario")
