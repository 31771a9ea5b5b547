"""The regression gate: running two policies until it is clear whether the new one is no worse.

Its looks are an audit's. Each has an error of its own, and a size that is fixed in advance or
chosen from pairs that it does not use.
"""

from contextlib import closing
from dataclasses import replace
from typing import Any

from evaluators.collect.progress import Progress
from evaluators.data.signals import refuse_undirected
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.differences import Contrast
from evaluators.inference.forecast import more_episodes
from evaluators.inference.margins import (
    Margins,
    Question,
    episodes_to_settle,
    errors_by_topic,
    refuse_unbounded,
    refuse_unfailing_margin,
)
from evaluators.inference.panel import Panel
from evaluators.inference.request import evidence_of
from evaluators.inference.spending import Look
from evaluators.studies.bench import Bench, Sitting
from evaluators.studies.compare import Comparison, cells_for, compared
from evaluators.studies.grid import Cells, OpenCells, Sampling


def gate(
    bench: Bench, panel: Panel, margins: Margins, new: Any, old: Any, most: int, sampling: Sampling
) -> Comparison:
    refuse_undirected(bench.settings.signals)
    asked = {f"{name}:{measure.key}": margin for (name, measure), margin in margins.items()}
    cells = Cells(
        cells_for(bench.with_whole_episodes(), {"new": new, "old": old}),
        panel,
        sampling,
        same_seeds=True,
        size={"max_episodes": most, "margins": asked, "wanted": sorted(bench.wanted)},
    )
    for sitting in cells.sittings():
        _refuse_senseless(sitting, panel, margins)
    with closing(Progress()) as progress, cells.opened(["new", "old"], progress) as running:
        judge = _Judge(running, panel, margins, bench.wanted)
        look = _until_verdict(running, judge, 1 - panel.confidence, most)
        outcomes, questions = running.outcomes(look), judge.questions(look)
    found = compared(cells.finished(outcomes), cells.seed, bench.wanted, True, margins)
    if found.verdict is not Verdict.INCONCLUSIVE:
        return found
    more = more_episodes(episodes_to_settle(questions), found.episodes)
    result = replace(found, more_episodes=more)
    vars(result).update(found=found.found)
    return result


def _refuse_senseless(sitting: Sitting, panel: Panel, margins: Margins) -> None:
    sitting.refuse_senseless(panel)
    tracks = {track.name: track for track in sitting.task(panel).tracks}
    for topic, margin in margins.items():
        track = tracks[topic.signal]
        if track.is_termination and topic.signal not in sitting.problem.tracks:
            raise ValueError(
                "to terminate is a failure in some envs and a success in others; put the margin on "
                "an event of your own, such as Event('termination', wanted=False) for a failure "
                "(--final-event NAME=termination --unwanted NAME)"
            )
        is_main = panel.has_main and topic.signal == next(iter(panel.requests))
        refuse_unbounded(panel.requests[topic.signal], topic, track.target, is_main=is_main)
        any_policy = sitting.problem.tracks.get(topic.signal, track).target
        refuse_unfailing_margin(topic, margin, any_policy.capped_range)


class _Judge:
    """Puts each margin's question to the pairs of a look, as the final comparison will."""

    def __init__(self, running: OpenCells, panel: Panel, margins: Margins, wanted: frozenset[str]):
        self._running, self._panel, self._margins, self._wanted = running, panel, margins, wanted

    def questions(self, look: Look) -> list[Question]:
        runners = self._running.runners
        samples = {name: runner.samples(look.skip) for name, runner in runners.items()}
        is_paired = all(runner.job.collection.has_own_seeds for runner in runners.values())
        requests = {
            name: request
            for name, request in self._panel.requests.items()
            if all(name in signals for signals in samples.values())
        }
        own = spending.for_own_reports(is_paired=is_paired, has_margins=True)
        errors = errors_by_topic(requests, self._margins, look.error * (1 - own))
        questions = []
        for topic, margin in self._margins.items():
            request = requests[topic.signal]
            contrast = Contrast(
                request,
                topic.measure,
                {name: evidence_of(signals[topic.signal]) for name, signals in samples.items()},
                errors[topic],
                is_paired,
                share=request.clip if request.clip and request.clips(topic.measure) else 0.0,
                can_pass=topic.signal not in self._wanted,
            )
            questions.append(Question(contrast, margin))
        return questions


def _until_verdict(running: OpenCells, judge: _Judge, error: float, most: int) -> Look:
    looks, aimed = spending.over_an_audit(error, most)
    while True:
        look = looks.pop(0)
        running.extend(look.episodes, planned=4 * look.episodes)
        questions = judge.questions(look)
        verdict = overall(question.verdict for question in questions)
        if verdict is not Verdict.INCONCLUSIVE or not looks:
            return look
        # Without pairs, one policy's first episodes may tell of the other's later ones.
        if aimed and questions[0].contrast.is_paired:
            needed = episodes_to_settle(questions, aimed / look.error) or most
            looks = spending.with_aimed(looks, look.episodes, needed, aimed, most)
            aimed = 0.0
