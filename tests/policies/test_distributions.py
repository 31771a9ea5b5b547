"""Torch modules that return a distribution."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from torch import distributions

from evaluators import Mean, RiskEvaluator
from tests.policies.plain import FORM, PAIR, THREE, VECTOR, Then, assert_plain, evaluate, mlp, row

PLANE = spaces.Box(-np.inf, np.inf, (2,))
TRIANGLE = torch.tensor([[1.0, 0.0], [-0.3, 0.05]])


class Masked(distributions.Categorical):
    def mode(self):
        return self.probs.argmax(-1, keepdim=True)


class Shifted(distributions.Normal):
    def sample(self):
        return super().sample() + 1


class Reparametrised(distributions.Beta):
    def rsample(self, sample_shape=()):  # which Beta's sample() calls
        return -super().rsample(sample_shape)


def squashed(y):
    return distributions.TransformedDistribution(
        distributions.Normal(y, 0.7), [distributions.TanhTransform()]
    )


#: The action space, the number of outputs, the head that makes them a distribution, and what is
#: added to its draws.
CASES = {
    "categorical": (
        spaces.Discrete(3, start=5),
        3,
        lambda y: distributions.Categorical(logits=y),
        5,
    ),
    "squeezed": (THREE, 3, lambda y: distributions.Categorical(logits=y.squeeze()), 0),
    "parts": (
        spaces.MultiDiscrete([3, 3]),
        6,
        lambda y: distributions.Independent(distributions.Categorical(logits=y.view(-1, 2, 3)), 1),
        0,
    ),
    "coin": (spaces.Discrete(2), 1, lambda y: distributions.Bernoulli(logits=y[:, 0]), 0),
    "coins": (spaces.MultiBinary(2), 2, lambda y: distributions.Bernoulli(logits=y), 0),
    "normal": (PLANE, 2, lambda y: distributions.Normal(y, torch.tensor([2.0, 0.1])), 0),
    "correlated": (PLANE, 2, lambda y: distributions.MultivariateNormal(y, scale_tril=TRIANGLE), 0),
    "beta": (PAIR, 2, lambda y: distributions.Beta(1 + y.exp(), 4.0), 0),
    "squashed": (PAIR, 2, squashed, 0),
    "laplace": (PLANE, 2, lambda y: distributions.Laplace(y, 1.0), 0),
    "reparametrised": (PAIR, 2, lambda y: Reparametrised(1 + y.exp(), 4.0), 0),
    "shifted": (PLANE, 2, lambda y: Shifted(y, 1.0), 0),
}


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"squashed"}))
def test_the_deterministic_action_is_the_mode(name):
    space, outputs, head, start = CASES[name]
    module = Then(mlp(outputs), head)
    report = evaluate(module, VECTOR, space)
    assert_plain(report, lambda x: module(row(x)).mode.reshape(space.shape) + start, VECTOR, space)


@pytest.mark.parametrize("name", CASES)
def test_draws_have_torchs_distribution_and_their_episodes_seeds(name):
    space, outputs, head, start = CASES[name]
    is_fast = name not in ("laplace", "reparametrised", "shifted")
    network = mlp(outputs)
    module, env = Then(network, head, lambda x: 0 * x), (VECTOR, space, 1)
    report = evaluate(module, *env, episodes=2000 if is_fast else 200, deterministic=False)
    assert (report.collection.width > 1) == is_fast
    with torch.no_grad():
        draws = head(network(torch.zeros(20_000, 3))).sample().reshape(20_000, -1).numpy() + start
    theirs = draws @ 10.0 ** np.arange(draws.shape[1])
    assert stats.ks_2samp(report.sample.totals, theirs, method="asymp").pvalue > 1e-3
    alone = evaluate(module, *env, deterministic=False, n_envs=1).sample.totals
    assert alone == pytest.approx(report.sample.totals[: len(alone)], abs=1e-4)


def test_steps_draw_independently():
    module = Then(mlp(), lambda y: distributions.Categorical(logits=0 * y))
    totals = evaluate(module, VECTOR, THREE, 2, episodes=900, deterministic=False).sample.totals
    assert stats.chisquare(np.bincount(totals.astype(int), minlength=9)).pvalue > 1e-3


@pytest.mark.parametrize("head", [distributions.OneHotCategorical, Masked])
def test_other_forms_of_a_categorical(head):
    for deterministic in (True, False):
        ours, usual = (
            evaluate(Then(mlp(), lambda y, kind=kind: kind(logits=y)), deterministic=deterministic)
            for kind in (head, distributions.Categorical)
        )
        assert np.array_equal(ours.sample.totals, usual.sample.totals)


@pytest.mark.parametrize(
    ("space", "head", "deterministic", "message"),
    [
        (PAIR, squashed, True, "has no mode"),
        (THREE, lambda y: distributions.Categorical(logits=y), True, "over 2 choices"),
        (PAIR, lambda y: distributions.Normal(y, 1.0), False, "outside Box.*ClipAction"),
        (PLANE, lambda y: (distributions.Normal(y, 1.0), y), True, "returns 2 outputs"),
    ],
)
def test_what_would_take_a_guess(space, head, deterministic, message):
    with pytest.raises(ValueError, match=message + FORM):
        evaluate(Then(mlp(2), head), VECTOR, space, deterministic=deterministic)


def test_the_exact_law_uses_probabilities_too_small_to_be_drawn():
    probabilities = torch.tensor([[0.999, 0.001]] * 7, dtype=torch.float64)
    module = Then(torch.nn.Embedding.from_pretrained(probabilities), distributions.Categorical)
    evaluator = RiskEvaluator("MCP-Commute-v0", Mean(), gamma=0.9)
    sampled, certain = (evaluator.exact(module, deterministic=d)["mean"] for d in (False, True))
    assert sampled == pytest.approx(evaluator.exact(probabilities.numpy())["mean"], rel=1e-9)
    assert certain == evaluator.exact([0] * 7)["mean"]
    assert sampled != pytest.approx(certain, rel=1e-6)
