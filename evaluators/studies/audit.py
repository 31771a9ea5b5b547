"""Running until the limits are settled, without spoiling the guarantee.

Every look has an error of its own. A look's size is either fixed in advance, or chosen from
episodes that the look does not use.
"""

import math

from evaluators.collect.runner import Runner
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.forecast import episodes_for_verdict
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import Look


def until_verdict(runner: Runner, request: Request, most: int) -> Look:
    """Run until the limits are settled or ``most`` episodes are spent. Return the last look."""
    looks, aimed = spending.over_an_audit(1 - request.confidence, most)
    while True:
        look = looks.pop(0)
        runner.extend(look.episodes, planned=4 * look.episodes)
        sample = runner.sample(look.skip)
        evidence, errors = evidence_of(sample), request.errors(look.error)
        verdict = overall(
            request.certificate(m, evidence, errors[m]).verdict(limit)
            for m, limit in request.limits.items()
        )
        if verdict is not Verdict.INCONCLUSIVE or not looks:
            return look
        if aimed:
            needed = episodes_for_verdict(request, evidence, aimed) or most
            size = min(look.episodes + math.ceil(1.1 * needed), most)
            looks.append(Look(size, aimed, skip=look.episodes))
            looks.sort(key=lambda look: (look.episodes, -look.skip))
            aimed = 0.0
