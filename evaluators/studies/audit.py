"""Running until the limits are settled, without spoiling the guarantee.

Every look has an error of its own. A look's size is either fixed in advance, or chosen from
episodes that the look does not use.
"""

import math

from evaluators.collect.runner import Runner
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.forecast import episodes_for_verdict
from evaluators.inference.panel import Panel
from evaluators.inference.request import evidence_of
from evaluators.inference.spending import Look


def until_verdict(runner: Runner, panel: Panel, most: int) -> Look:
    """Run until the limits are settled or ``most`` episodes are spent. Return the last look."""
    looks, aimed = spending.over_an_audit(1 - panel.confidence, most)
    while True:
        look = looks.pop(0)
        runner.extend(look.episodes, planned=4 * look.episodes)
        samples = runner.samples(look.skip)
        limited = [(request, evidence_of(samples[name])) for name, request in panel.limited.items()]
        verdict = overall(
            request.verdict(request.certificate(measure, evidence, error))
            for request, evidence in limited
            for measure, error in request.errors(look.error).items()
            if measure in request.limits
        )
        if verdict is not Verdict.INCONCLUSIVE or not looks:
            return look
        if aimed:
            needed = episodes_for_verdict(limited, aimed) or most
            size = min(look.episodes + math.ceil(1.1 * needed), most)
            looks.append(Look(size, aimed, skip=look.episodes))
            looks.sort(key=lambda look: (look.episodes, -look.skip))
            aimed = 0.0
