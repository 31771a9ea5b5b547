"""Objects with a ``predict``."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch

from evaluators import RiskEvaluator, batched
from tests.policies.plain import FORM, PAIR, VECTOR, Then, assert_plain, evaluate, greedy, mlp


def having(predict, **more):
    return SimpleNamespace(predict=predict, **more)


@pytest.mark.parametrize(
    "predict",
    [
        lambda x: x.argmax(axis=1),
        lambda x: x.argmax(axis=1).tolist(),
        lambda x, batch_size=None: x,
        lambda x, deterministic=False: x if deterministic else -x,
    ],
)
def test_actions_or_values(predict):
    report = evaluate(having(predict))
    assert_plain(report, np.argmax)
    assert report.collection.width > 1


@pytest.mark.parametrize(("deterministic", "meaning"), [(True, np.argmax), (False, np.argmin)])
def test_sb3s_form_is_told_whether_to_be_deterministic(deterministic, meaning):
    def predict(x, state, episode_start, deterministic):
        return (x if deterministic else -x).argmax(axis=1), None

    assert_plain(evaluate(having(predict), deterministic=deterministic), meaning)


@pytest.mark.parametrize("form", ["batch", "sb3", "batched"])
def test_memory_is_cleared_by_reset(form):
    seen = []

    def by_the_sum(x):
        seen.append(x.copy())
        return sum(seen).argmax(axis=-1)

    by_the_sum.reset = seen.clear
    policy = {
        "batch": having(by_the_sum, reset=seen.clear),
        "sb3": having(lambda x, **options: (by_the_sum(x), None), reset=seen.clear),
        "batched": batched(by_the_sum),
    }[form]
    assert_plain(evaluate(policy), by_the_sum, reset=seen.clear)


def test_continuous_actions():
    report = evaluate(having(lambda x: x[:, :2]), VECTOR, PAIR)
    assert_plain(report, lambda seen: seen[:2], VECTOR, PAIR)


def test_a_modules_own_predict_is_used_in_eval_mode():
    class Model(Then):
        def predict(self, x):
            return -self.network(torch.as_tensor(x).float())

    model = Model(mlp(3, torch.nn.Dropout(0.5)))
    report = evaluate(model)
    assert model.training
    assert_plain(report, greedy(Then(model.network.eval(), torch.neg)))


@pytest.mark.parametrize(
    ("model", "deterministic", "message"),
    [
        (having(lambda x: (x.argmax(axis=1), None)), True, "returns 2 outputs" + FORM),
        (having(lambda x: x.argmax()), True, "not a row for each.*plain function" + FORM),
        (having(lambda x, reward: 0), True, "takes neither" + FORM),
        (having(lambda x, **options: x.argmax(axis=1)), True, r"batched\(policy.predict\)"),
        (having(lambda x: x.argmax(axis=1)), False, "nothing to sample" + FORM),
        (having(lambda x: x, sample_action=None), False, r"batched\(model.sample_action\)"),
    ],
)
def test_what_would_take_a_guess(model, deterministic, message):
    with pytest.raises(ValueError, match=message):
        evaluate(model, deterministic=deterministic)


def test_keywords_that_are_passed_on_as_in_a_pipeline():
    model = having(lambda x, **options: (lambda x: x.argmax(axis=1))(x, **options))
    with pytest.raises(TypeError, match=r"batched\(policy.predict\)"):
        evaluate(model)


def test_a_forwarded_predict_is_used_only_if_there_is_no_other_way_to_act():
    class Proxy:
        def __getattr__(self, name):
            return getattr(having(lambda x: x.argmax(axis=1)), name)

    class Shield(Proxy):
        def __call__(self, observation):
            return 0

    assert_plain(evaluate(Proxy()), np.argmax)
    with pytest.raises(TypeError, match="Shield, which can be called, and also passes predict on"):
        evaluate(Shield())


class OneIsLegal(gym.Env):
    """Pays the action that is taken, of which only the last is legal."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action), True, False, {}

    def action_masks(self):
        return np.array([False, False, True])


def test_a_predict_that_takes_masks_is_given_them_or_refused():
    def first_legal(x, state, episode_start, deterministic, action_masks=None):
        return np.zeros(len(x), int) if action_masks is None else action_masks.argmax(axis=1), None

    evaluator = RiskEvaluator(OneIsLegal)
    assert evaluator.evaluate(having(first_legal), 20)["return", "mean"].estimate == 2
    with pytest.raises(TypeError, match="takes action_masks"):
        evaluator.evaluate(having(lambda x, action_masks=None: np.zeros(len(x), int)), 20)
