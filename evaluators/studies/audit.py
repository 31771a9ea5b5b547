"""Running until the limits are settled, without spoiling the guarantee.

An audit may stop at any of its `Looks`. A probability is also bounded by a martingale, which holds
at every size. So an audit that limits one *watches* it, and *glances* at many sizes between the
looks. A glance costs the watched limits no error, and gives the other limits very little.
"""

from dataclasses import replace

from evaluators.bounds.evidence import Evidence
from evaluators.collect.runner import Runner
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.forecast import EventForecast, episodes_for_verdict
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import FIRST_LOOK, Look, Schedule
from evaluators.results.collection import Check
from evaluators.studies.looks import EXPECTED_GROWTH, Looks

_LONGEST_STRIDE = 2  # a forecast from n episodes is trusted up to this many times n


def until_verdict(runner: Runner, panel: Panel, most: int) -> Look:
    """Run until the limits are settled or ``most`` episodes are spent. Return the last look."""
    return _Auditor(runner, panel, most).run()


class _Auditor:
    def __init__(self, runner: Runner, panel: Panel, most: int) -> None:
        self._runner = runner
        self._panel = panel
        self._most = most
        fixed, error_for_aimed, glances = _schedule(panel, most)
        self._looks = Looks(fixed, error_for_aimed, most)
        # The test for drift has no power on a few episodes, so a run that relies on it goes on.
        if Check.NO_DRIFT in runner.job.collection.checks:
            glances = [glance for glance in glances if glance.episodes >= FIRST_LOOK]
        self._glances = glances
        #: Whether a limit that is not watched was open, when those were last judged.
        self._others_lag = False

    def run(self) -> Look:
        glance = self._glances[0] if self._glances else None
        while True:
            look = glance or self._looks.take()
            expected = EXPECTED_GROWTH * max(look.episodes, min(FIRST_LOOK, self._most))
            self._runner.extend(look.episodes, planned=expected)

            is_settled = self._verdict(look, is_glance=look is glance) is not Verdict.INCONCLUSIVE
            if self._looks.are_over:
                return look
            if is_settled and not self._awaits_a_key(look):
                return look

            if glance is None:
                self._looks.aim(look.episodes, self._episodes_for_verdict)
            # A settled audit waits only for a key, which a few more episodes would not bring.
            soonest = _LONGEST_STRIDE * look.episodes if is_settled else look.episodes + 1
            glance = self._next_glance(soonest)

    def _verdict(self, look: Look, *, is_glance: bool) -> Verdict:
        """The answer to all the limits. A glance judges the others only if the watched all pass."""
        watched = self._verdicts(look, watched=True)
        if is_glance and overall(watched) is not Verdict.PASS:
            return overall(watched)
        others = self._verdicts(look, watched=False)
        self._others_lag = Verdict.INCONCLUSIVE in others
        return overall(watched + others)

    def _verdicts(self, look: Look, *, watched: bool) -> list[Verdict]:
        """The answers to the limits on probabilities, or to the others."""
        verdicts = []
        for request, evidence in self._limited(look.skip):
            at_look = replace(evidence, anytime=look.anytime / look.error)
            for measure, error in request.errors(look.error).items():
                is_watched = measure in request.anytime_measures
                if measure in request.limits and is_watched == watched:
                    certificate = request.certificate(measure, at_look, error)
                    verdicts.append(request.verdict(certificate))
        return verdicts

    def _awaits_a_key(self, look: Look) -> bool:
        """An env may give an event's key only when it happens, so a typo takes time to show."""
        return look.episodes < FIRST_LOOK and bool(self._runner.missing_keys())

    def _episodes_for_verdict(self, error: float) -> int | None:
        return episodes_for_verdict(self._limited(), error)

    def _next_glance(self, soonest: int) -> Look | None:
        """The first glance before the next look that might end the audit.

        Passing over the rest keeps the blocks of episodes large.
        """
        next_look = self._looks.next_size
        ahead = [glance for glance in self._glances if soonest <= glance.episodes < next_look]
        if not ahead:
            return None
        tallies = [
            EventForecast(request, measure, evidence, ahead[0].anytime)
            for request, evidence in self._limited()
            for measure in request.anytime_measures
        ]
        for glance in ahead:
            size = glance.episodes
            may_fail = any(tally.may_fail(size) for tally in tallies)
            # Limits that lag will hardly pass on the little error that a glance gives them.
            may_pass = not self._others_lag and all(tally.may_pass(size) for tally in tallies)
            is_beyond_forecast = size >= _LONGEST_STRIDE * self._runner.done()
            if may_fail or may_pass or is_beyond_forecast:
                return glance
        return None

    def _limited(self, skip: int = 0) -> list[tuple[Request, Evidence]]:
        """Each signal that has a limit, with its episodes so far but for the first ``skip``."""
        samples = self._runner.samples(skip)
        limited = self._panel.limited
        return [(request, evidence_of(samples[name])) for name, request in limited.items()]


def _schedule(panel: Panel, most: int) -> Schedule:
    error = 1 - panel.confidence
    requests = panel.limited.values()
    if not any(request.anytime_measures for request in requests):
        return Schedule(*spending.over_an_audit(error, most), glances=[])
    has_others = any(len(request.limits) > len(request.anytime_measures) for request in requests)
    return spending.over_an_audit_with_glances(error, most, has_others=has_others)
