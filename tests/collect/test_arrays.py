"""Vector envs whose arrays are torch's or JAX's, and signals that are read a batch at a time."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from evaluators import Cost, Event, Return, RiskEvaluator, batched
from evaluators.results.collection import Engine, Reason
from evaluators.simulators.infos import _CopyInfo

COPIES = 32
pytestmark = pytest.mark.usefixtures("brief_ageing")


class Numpy:
    kind = np.ndarray
    give = take = staticmethod(np.array)


class Torch:
    kind = torch.Tensor

    @staticmethod
    def give(array):
        """Like a tensor on a GPU, one with a gradient cannot be read by ``np.array``."""
        return torch.tensor(array, requires_grad=array.dtype.kind == "f")

    take = staticmethod(torch.Tensor.numpy)


def library(name):
    if name != "jax":
        return {"numpy": Numpy, "torch": Torch}[name]
    jax = pytest.importorskip("jax")
    return type("Jax", (), {"kind": jax.Array, "give": jax.numpy.array, "take": np.array})


class Climb(gym.vector.VectorEnv):
    """Each copy climbs by its action and a die's eighths, and ends above 2. All sums are exact."""

    num_envs = COPIES
    single_observation_space = gym.spaces.Box(0, 9, (1,))
    single_action_space = gym.spaces.Box(0, 1, (1,))
    observation_space = batch_space(single_observation_space, COPIES)
    action_space = batch_space(single_action_space, COPIES)

    def __init__(self, name="numpy", mode=AutoresetMode.SAME_STEP):
        self.arrays = library(name)
        self.mode = mode
        self.metadata = {"autoreset_mode": mode}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if options:
            assert isinstance(options["reset_mask"], self.arrays.kind)
            mask = self.arrays.take(options["reset_mask"])
            self.height[mask] = self.rise[mask] = 0
        else:
            self.height = np.zeros(COPIES, np.float32)
        return self.arrays.give(self.height[:, None]), {}

    def step(self, actions):
        assert isinstance(actions, self.arrays.kind)
        assert self.arrays is Numpy or "float32" in str(actions.dtype)
        give = self.arrays.give
        pushes = self.arrays.take(actions)[:, 0]
        rise = (pushes + self.np_random.integers(8, size=COPIES) / 8).astype(np.float32)
        restarting = self.height > 2
        self.height = self.height + rise
        self.height[restarting] = 0
        done = self.height > 2
        self.rise = rise.copy()  # which info shares, and a reset writes over
        shared = torch.from_numpy(self.rise) if self.arrays is Torch else give(rise)
        info = {"rise": shared, "slip": give(rise > 0), "_slip": give(rise == 0.25)}
        if self.mode is AutoresetMode.SAME_STEP:
            running = {**info, "rise": give(np.where(done, np.float32(99), rise))}
            info = {**running, "final_info": info, "final_obs": give(self.height[:, None])}
            self.height[done] = 0
        return give(self.height[:, None]), give(-rise), give(done), give(done & False), info


@batched
def push(observations):
    return np.full((len(observations), 1), 0.25)


def gain(observation, action, reward, next_observation, terminated, info):
    return next_observation[..., 0] - observation[..., 0] + 0 * info["rise"]


def run(env, signals, episodes=200):
    report = RiskEvaluator(env, signals=signals).evaluate(push, episodes, seed=0)
    return report, {name: list(found.sample.totals) for name, found in report.signals.items()}


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ["torch", "jax"])
def test_an_env_is_given_its_own_arrays_and_gives_the_same_episodes(name, mode):
    signals = {
        "return": Return(),
        "rise": Cost(),
        "one": Cost(gain),
        "many": Cost(batched(gain)),
        "slip": Event(),
        "slow": Event(batched(lambda *step: step[2] == -0.25)),
        "uneven": Event(batched(lambda *step: step[-1].get("slip", np.zeros(len(step[2]))))),
    }
    report, totals = run(Climb(name, mode), signals)
    assert report.collection.engine is Engine.LOCKSTEP
    assert totals == run(Climb("numpy", mode), signals)[1]
    assert totals["return"] == totals["rise"] == totals["one"] == totals["many"]
    assert min(totals["return"]) > 2
    assert totals["slip"] == totals["slow"] == totals["uneven"]
    assert 0.2 < np.mean(totals["slip"]) < 0.6


def test_a_batched_signal_is_called_twice_a_step_and_a_key_is_read_once(monkeypatch):
    sizes, views = [], []

    def counted(*step):
        sizes.append(len(step[2]))
        return gain(*step)

    report, _ = run(Climb(), {"gain": Cost(batched(counted))}, 4000)
    assert max(sizes) == COPIES
    assert len(sizes) < report.sample.lengths.sum() / 3
    monkeypatch.setattr(_CopyInfo, "__getitem__", _noting(views))
    run(Climb(), {"rise": Cost(), "slip": Event()}, 4000)
    assert 0 < len(views) < report.sample.lengths.sum() / 3


def _noting(views):
    read = _CopyInfo.__getitem__

    def noted(info, key):
        views.append(key)
        return read(info, key)

    return noted


def test_a_batched_signal_that_mixes_its_rows_is_read_one_row_at_a_time():
    relative = batched(lambda *step: step[2] - step[2].mean())
    assert set(run(Climb(), {"relative": Cost(relative)})[1]["relative"]) == {0}


def test_a_batched_signal_works_on_any_env_and_must_give_a_number_a_row():
    def tilt(observation, action, reward, next_observation, terminated, info):
        return abs(next_observation[..., 2]) + action + terminated

    for env, cost in [("CartPole-v1", tilt), ("FrozenLake-v1", lambda *step: step[3] * step[1])]:
        one, many = (
            RiskEvaluator(env, cost=form).evaluate("random", 50, seed=0).sample.totals
            for form in (cost, batched(cost))
        )
        assert many == pytest.approx(one)
    with pytest.raises(TypeError, match="one number for each of 1 steps"):
        run(Climb(), {"pair": Cost(batched(lambda *step: [0, 1]))})


def test_one_wrapped_jax_env_is_not_said_to_have_copies_that_interfere():
    pytest.importorskip("jax")
    from evaluators.jax import JaxEnv
    from tests.jax.worlds import Walk

    env = gym.Wrapper(JaxEnv(Walk()))
    report = RiskEvaluator(env, horizon=3).evaluate("random", 2, seed=0)
    assert report.collection.engine is Engine.ALONE
    assert Reason.COPIES_INTERFERE not in report.collection.reasons
