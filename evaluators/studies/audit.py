"""Running until the limits are settled, without spoiling the guarantee.

Every look has an error of its own. A look's size is either fixed in advance, or chosen from
episodes that the look does not use. A probability is bounded by a martingale, which holds at every
size, so an audit of one also glances at many sizes in between.
"""

from dataclasses import replace

from evaluators.bounds.evidence import Evidence
from evaluators.collect.runner import Runner
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.forecast import Tally, episodes_for_verdict
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import FIRST_LOOK, Look, Schedule
from evaluators.results.collection import Check

_LONGEST_STRIDE = 2  # a forecast from n episodes is trusted up to this many times n


def until_verdict(runner: Runner, panel: Panel, most: int) -> Look:
    """Run until the limits are settled or ``most`` episodes are spent. Return the last look."""
    looks, aimed, glances = _schedule(panel, most)
    if Check.NO_DRIFT in runner.job.collection.checks:  # a test that a few episodes would slip past
        glances = [glance for glance in glances if glance.episodes >= FIRST_LOOK]
    look = glances[0] if glances else looks[0]
    others_lag = False
    while True:
        is_glance = look is not looks[0]
        if not is_glance:
            looks.pop(0)
        runner.extend(look.episodes, planned=4 * max(look.episodes, min(FIRST_LOOK, most)))
        verdicts = _verdicts(runner, panel, look, watched=True)
        if not is_glance or overall(verdicts) is Verdict.PASS:
            others = _verdicts(runner, panel, look, watched=False)
            others_lag = Verdict.INCONCLUSIVE in others
            verdicts += others
        is_settled = overall(verdicts) is not Verdict.INCONCLUSIVE
        if not looks or (is_settled and not _awaits_a_key(runner, look)):
            return look
        if aimed and not is_glance:
            needed = episodes_for_verdict(_limited(runner, panel), aimed) or most
            looks = spending.with_aimed(looks, look.episodes, needed, aimed, most)
            aimed = 0.0
        soonest = _LONGEST_STRIDE * look.episodes if is_settled else look.episodes + 1
        ahead = [glance for glance in glances if soonest <= glance.episodes < looks[0].episodes]
        look = _worth_a_glance(runner, panel, ahead, others_lag) or looks[0]


def _schedule(panel: Panel, most: int) -> Schedule:
    error, requests = 1 - panel.confidence, panel.limited.values()
    if not any(request.watched for request in requests):
        return Schedule(*spending.over_an_audit(error, most), glances=[])
    has_others = any(len(request.limits) > len(request.watched) for request in requests)
    return spending.over_a_watch(error, most, has_others=has_others)


def _awaits_a_key(runner: Runner, look: Look) -> bool:
    """An env may give an event's key only when it happens, so its absence takes time to tell."""
    return look.episodes < FIRST_LOOK and bool(runner.unsaid())


def _limited(runner: Runner, panel: Panel, skip: int = 0) -> list[tuple[Request, Evidence]]:
    samples = runner.samples(skip)
    return [(request, evidence_of(samples[name])) for name, request in panel.limited.items()]


def _verdicts(runner: Runner, panel: Panel, look: Look, *, watched: bool) -> list[Verdict]:
    """The answers to the limits on probabilities, or to the others."""
    found = []
    for request, evidence in _limited(runner, panel, look.skip):
        at_look = replace(evidence, anytime=look.anytime / look.error)
        for measure, error in request.errors(look.error).items():
            if measure in request.limits and (measure in request.watched) == watched:
                found.append(request.verdict(request.certificate(measure, at_look, error)))
    return found


def _worth_a_glance(
    runner: Runner, panel: Panel, ahead: list[Look], others_lag: bool
) -> Look | None:
    """The first that might end the audit. Passing over the rest keeps the blocks large.

    While other limits lag, only a failure might, since a glance gives them little error.
    """
    if not ahead:
        return None
    tallies = [
        Tally(request, measure, evidence, ahead[0].anytime)
        for request, evidence in _limited(runner, panel)
        for measure in request.watched
    ]
    for glance in ahead:
        n = glance.episodes
        may_fail = any(tally.may_fail(n) for tally in tallies)
        may_pass = not others_lag and all(tally.may_pass(n) for tally in tallies)
        if may_fail or may_pass or n >= _LONGEST_STRIDE * runner.done():
            return glance
    return None
