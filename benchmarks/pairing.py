"""The episodes that separate intervals need, for the width of a paired difference.

Set ZOO to a folder of RL Zoo runs. Each pair's law is that of a pool of episodes on shared seeds,
from which samples are drawn with replacement. Pools are kept in the user's cache folder.
"""

import math
import os
import warnings
from pathlib import Path

import numpy as np
import platformdirs
import torch
from scipy.optimize import brentq

from benchmarks.common import geometric_mean, mean_optimal, show
from evaluators import CVaR, Mean, RiskEvaluator, batched
from evaluators.bounds.evidence import Evidence
from evaluators.inference import spending
from evaluators.inference.differences import Contrast
from evaluators.inference.request import Request
from evaluators.sb3 import load_agent

ERROR = 0.05
SIZES = (1000, 10_000)
REPEATS = 3
MOST_GAIN = 500
TARGETS = {Mean(): (8, 1.5), CVaR(0.95): (1.7, 1)}
POOLS = platformdirs.user_cache_path("mcp-gym") / "pairing"


def agent(run, bits=None):
    loaded = load_agent(Path(os.environ["ZOO"]) / run)
    with torch.no_grad():
        for weights in loaded.policy.parameters() if bits else ():
            step = weights.abs().max() / (2 ** (bits - 1) - 1)
            weights.copy_((weights / step).round() * step)
    return loaded


def lean(damping):
    return batched(lambda seen: (seen[:, 2] + damping * seen[:, 3] > 0).astype(int))


def near_optimal(env_id, random_share):
    process = RiskEvaluator(env_id).bench.process
    best = np.eye(process.n_actions)[mean_optimal(process, 0.99)]
    return (1 - random_share) * best + random_share / process.n_actions


def pooled(env_id, episodes, make, *arguments):
    """One policy's totals on seed 0, and the range that is proved for them."""
    path = POOLS / f"{env_id}-{episodes}-{'-'.join(map(str, arguments))}.npz".replace("/", "-")
    if not path.exists():
        sample = RiskEvaluator(env_id, Mean()).evaluate(make(*arguments), episodes, seed=0).sample
        POOLS.mkdir(parents=True, exist_ok=True)
        np.savez(path, totals=sample.totals, ends=sample.total_range)
    with np.load(path) as saved:
        return saved["totals"], tuple(saved["ends"])


def against_8_bits(env_id, episodes, run):
    return pooled(env_id, episodes, agent, run, 8), pooled(env_id, episodes, agent, run)


def pairs():
    """Each is a name, two pools, and a range to clip them to, if not their proved ones."""
    ppo = against_8_bits("Pendulum-v1", 4000, "ppo/Pendulum-v1_1")
    trpo, a2c = (pooled("Pendulum-v1", 4000, agent, f"{a}/Pendulum-v1_1") for a in ("trpo", "a2c"))
    yield "Pendulum, 8 bits", ppo, None
    yield "Pendulum, 8 bits, capped", ppo, (0, 600)
    yield "Pendulum, TRPO and PPO", (trpo, ppo[1]), None
    yield "Pendulum, TRPO and PPO, capped", (trpo, ppo[1]), (0, 600)
    lander = against_8_bits("LunarLander-v3", 2000, "ppo/LunarLander-v2_1")
    yield "LunarLander, 8 bits", lander, (-350, 100)
    yield "Hopper, 8 bits", against_8_bits("Hopper-v4", 400, "trpo/Hopper-v3_1"), (-4500, 0)
    yield "Pendulum, A2C and PPO, capped", (a2c, ppo[1]), (0, 600)
    yield (
        "MountainCar, 8 bits",
        against_8_bits("MountainCar-v0", 4000, "ppo/MountainCar-v0_1"),
        None,
    )
    yield "Acrobot, 8 bits", against_8_bits("Acrobot-v1", 2000, "trpo/Acrobot-v1_1"), None
    controllers = [pooled("CartPole-v1", 10_000, lean, damping) for damping in (0.01, 0.011)]
    yield "CartPole, two controllers", controllers, None
    for env_id in ("MCP-Inventory-v0", "MCP-MachineReplacement-v0"):
        noisy = [pooled(env_id, 100_000, near_optimal, env_id, share) for share in (0.05, 0.06)]
        yield f"{env_id[4:-3]}, 5% and 6% random", noisy, None


def gain(measure, pools, ends, size, rng):
    """Both at 95% for this one difference, with the split of the error that `compare` uses."""
    request = Request.of(measure, 1 - ERROR, "both", "auto")
    for_pairs = ERROR * (1 - spending.for_own_reports(is_paired=True, has_margins=False))

    def evidence(pool, rows):
        totals, proved = pool
        values = np.clip(totals[rows], *(ends or proved))
        return Evidence(values, values, values, *(ends or proved))

    widths = []
    for _ in range(REPEATS):
        rows = rng.integers(len(pools[0][0]), size=size)
        drawn = {name: evidence(pool, rows) for name, pool in zip("xy", pools, strict=True)}
        contrast = Contrast(request, measure, drawn, for_pairs, is_paired=True)
        widths.append(contrast.bound("x", "y", True) - contrast.bound("x", "y", False))

    def excess(log_gain):
        episodes = round(size * math.exp(log_gain))
        each = (evidence(pool, slice(None)).resized(episodes) for pool in pools)
        separate = sum(request.certificate(measure, item, ERROR / 4).width() for item in each)
        return math.log(separate / np.mean(widths))

    most = 1.0
    while excess(most) > 0:
        if most >= math.log(MOST_GAIN):
            return MOST_GAIN
        most = min(most + 1.5, math.log(MOST_GAIN))
    return math.exp(brentq(excess, -2, most, xtol=0.005))


def main():
    warnings.simplefilter("ignore")
    cases = list(pairs())
    rng = np.random.default_rng(0)
    for measure, (typical, least) in TARGETS.items():
        gains = []
        for name, pools, ends in cases:
            gains += [gain(measure, pools, ends, size, rng) for size in SIZES]
            note = f"{gains[-1]:.3g}× at {SIZES[1]:,}"
            show(f"{measure}, {name}, {SIZES[0]:,} pairs", gains[-2], note=note)
        show(f"{measure}, geometric mean", geometric_mean(gains), at_least=typical)
        show(f"{measure}, the least", min(gains), at_least=least)
