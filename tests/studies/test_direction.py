"""A result that ranks by an event must be told which way is worse."""

import pytest

from evaluators import Event, RiskEvaluator, Runs
from tests.studies.envs import Bet, pays

BETTER, WORSE = pays(0), pays(0.3)  # they land half of the time, and a fifth
STUDIES = {
    "gate": lambda evaluator: evaluator.no_worse(WORSE, BETTER, {"goal": 0.02}),
    "compare": lambda evaluator: evaluator.compare([BETTER, WORSE]),
    "runs": lambda evaluator: evaluator.compare(Runs([BETTER, WORSE])),
    "sweep": lambda evaluator: evaluator.sweep(BETTER, {"scale": [1, 2]}),
}


@pytest.mark.parametrize("study", STUDIES)
def test_an_event_of_unknown_direction_is_refused(study):
    evaluator = RiskEvaluator(Bet, signals={"goal": Event("info:landed")})
    with pytest.raises(ValueError, match=r"'goal' could be a failure or a success.*--wanted goal"):
        STUDIES[study](evaluator)


@pytest.mark.parametrize(
    ("name", "wanted", "verdict"),
    [
        ("goal", True, "fail"),
        ("goal", False, "pass"),
        ("success", None, "fail"),
        ("success", False, "pass"),
    ],
)
def test_a_declaration_comes_before_the_name(name, wanted, verdict):
    evaluator = RiskEvaluator(Bet, signals={name: Event("info:landed", wanted=wanted)})
    assert evaluator.no_worse(WORSE, BETTER, {name: 0.02}, seed=0).verdict == verdict
