"""No result guesses which way is worse, and no limit may point the wrong way."""

import pandas as pd
import pytest

from evaluators import Event, RiskEvaluator, Runs, VaR, certify, read_log
from tests.studies.envs import Bet, pays

pytestmark = pytest.mark.usefixtures("brief_ageing")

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


@pytest.mark.parametrize(
    ("signals", "limit", "remedy"),
    [
        (None, {"limits": {"success": 0.9}}, "use at_least"),
        ({"goal": Event("info:landed", wanted=True)}, {"limits": {"goal": 0.9}}, "use at_least"),
        ({"hit": Event("info:crashed", wanted=False)}, {"at_least": {"hit": 0.01}}, "use limits"),
    ],
)
def test_a_limit_on_the_good_side_of_an_event_is_refused(signals, limit, remedy):
    with pytest.raises(ValueError, match=remedy):
        RiskEvaluator(Bet, signals=signals).audit(WORSE, **limit)


def test_a_column_of_returns_is_not_taken_for_costs():
    returns = pd.Series([-1000.0, 0.0] * 100, name="episode_return")
    with pytest.raises(ValueError, match="named 'episode_return'"):
        certify(returns, limits={VaR(0.95): 200})
    for remedy in (read_log(returns), (-returns).rename("cost")):
        assert certify(remedy, limits={VaR(0.95): 200}).verdict == "fail"
