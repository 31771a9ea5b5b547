"""Pairs of policies in tabular envs, their logs, and the exact answers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from evaluators import Cost, CVaR, Exceedance, Mean, RiskEvaluator, VaR, read_log
from mcp_gym import CostLaw, DecisionProcess, ProcessEnv
from mcp_gym.envs.control import commute, inventory, machine_replacement

LEVEL = 0.95


def noisy(actions, count, noise):
    """The policy that takes these actions, but for a share of uniformly random ones."""
    return (1 - noise) * np.eye(count)[actions] + noise / count


def bandit():
    """Five arms, whose costs are u⁴ to u^0.5 for a u that is uniform on 400 points."""
    points = (np.arange(400) + 0.5) / 400
    costs = points ** np.array([4, 3, 2, 1, 0.5])[:, None]
    return DecisionProcess(np.ones((1, 5, 1)), CostLaw([costs], np.full(400, 1 / 400)))


@dataclass(frozen=True, eq=False)
class Problem:
    """The cost is summed over ``horizon`` steps, or for ever if that is None.

    If it is ``blurred``, each step's cost is multiplied by a uniform draw from [0.5, 1].
    """

    process: DecisionProcess
    behaviour: np.ndarray
    target: np.ndarray
    horizon: int | None
    gamma: float = 1.0
    blurred: bool = False

    @property
    def max_ratio(self):
        return float((self.target / self.behaviour).max())

    @property
    def cost_range(self):
        return 0.0, float(self.process.outcomes.cost.max())

    @cached_property
    def exact(self):
        assert not self.blurred
        signals = {"cost": Cost("reward", [Mean()])}
        env = ProcessEnv(self.process)
        evaluator = RiskEvaluator(env, signals=signals, gamma=self.gamma, horizon=self.horizon)
        return evaluator.exact(self.target, tolerance=2e-4 * self.cost_range[1])

    @cached_property
    def measures(self):
        """The threshold of the probability lies clear of the law's atoms, just above its VaR."""
        threshold = self.exact["cost", VaR(0.8)].high + 1e-3 * self.cost_range[1]
        return [Mean(), VaR(LEVEL), CVaR(LEVEL), Exceedance(threshold)]

    def steps(self, episodes, rng, cut=None):
        """Arrays for each step in turn: the running episodes, their ratios, costs and endings.

        ``cut`` maps the age and the states to which episodes are truncated there.
        """
        running = np.arange(episodes)
        states = self.process.begin(rng, episodes)
        cumulative = self.behaviour.cumsum(axis=1)[:, :-1]
        for age in range(self.horizon or 10**6):
            actions = (cumulative[states] <= rng.random((len(states), 1))).sum(axis=1)
            old, new = self.behaviour[states, actions], self.target[states, actions]
            states, costs, terminated = self.process.advance(states, actions, rng)
            if self.blurred:
                costs = costs * rng.uniform(0.5, 1, len(costs))
            truncated = np.zeros(len(states), bool) if cut is None else cut(age, states)
            columns = {"episode": running, "step": np.full(len(states), age), "cost": costs}
            ends = {"terminated": terminated, "truncated": truncated & ~terminated}
            yield {**columns, "old": old, "new": new, **ends}
            going = ~(terminated | truncated)
            running, states = running[going], states[going]
            if not len(running):
                return

    def log(self, episodes, rng, cut=None):
        parts = list(self.steps(episodes, rng, cut))
        return pd.DataFrame({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})

    def sample(self, log, seed, *, hedged=True):
        return read_log(
            log,
            behaviour="old",
            target="new",
            max_ratio=self.max_ratio if hedged else None,
            gamma=self.gamma,
            horizon=self.horizon,
            cost_range=self.cost_range,
            seed=seed,
        )

    def misses(self, report):
        """For each measure, whether its lower bound and its upper bound miss the exact answer."""
        pairs = [(found, self.exact["cost", found.measure]) for found in report]
        return [(found.low > truth.high, found.high < truth.low) for found, truth in pairs]


def problems():
    """In each env a careful target, logged by a policy that is near it and by one that is far."""
    slow = [1] * 7
    early = [0, 1, 1, 1, 1]
    full = [6] * 7
    found = {
        "bandit, near": (bandit(), noisy([0], 5, 0.6), noisy([0], 5, 0.1), 1),
        "bandit, far": (bandit(), noisy([4], 5, 0.35), noisy([0], 5, 0.1), 1),
        "commute, near": (commute(), noisy(slow, 2, 0.6), noisy(slow, 2, 0.3), 30),
        "commute, far": (commute(), noisy([0] * 7, 2, 0.8), noisy(slow, 2, 0.3), 30),
        "machine, near": (machine_replacement(), noisy(early, 2, 0.2), noisy(early, 2, 0.1), 20),
        "machine, far": (machine_replacement(), noisy(early, 2, 0.35), noisy(early, 2, 0.1), 20),
        "inventory, near": (inventory(), noisy(full, 7, 0.15), noisy(full, 7, 0.05), 8),
        "inventory, far": (inventory(), noisy(full, 7, 0.45), noisy(full, 7, 0.05), 8),
    }
    return {name: Problem(*parts) for name, parts in found.items()}


def unfinished_problems():
    """Problems with a rule that cuts episodes short, by their age or by their own state."""
    early = [0, 1, 1, 1, 1]
    slow = [1] * 7
    machine = noisy(early, 2, 0.2), noisy(early, 2, 0.1)
    return {
        "machine, γ = 0.7, cut at 20 steps": (
            Problem(machine_replacement(), *machine, None, 0.7),
            lambda age, states: np.full(len(states), age == 19),
        ),
        "commute, cut in a long jam": (
            Problem(commute(), noisy(slow, 2, 0.6), noisy(slow, 2, 0.3), 30),
            lambda age, states: (age >= 8) & (states >= 3),
        ),
    }
