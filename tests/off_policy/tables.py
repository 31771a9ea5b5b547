"""Small logs, written out."""

import numpy as np
import pandas as pd

from evaluators import read_log

COLUMNS = {"behaviour": "old", "target": "new"}


def bandit(ratios, costs, **options):
    """One decision an episode, with costs in [0, 1]."""
    log = pd.DataFrame({"cost": costs, "old": 0.001, "new": 0.001 * np.asarray(ratios, float)})
    return read_log(log, **{**COLUMNS, "total_range": (0, 1), "seed": 0, **options})


def step_table(old, new, costs, **others):
    """From arrays with a row for each episode and a column for each step."""
    episode, step = np.indices(np.shape(costs))
    columns = {"episode": episode, "step": step, "cost": costs, "old": old, "new": new, **others}
    return pd.DataFrame(
        {name: np.broadcast_to(values, step.shape).ravel() for name, values in columns.items()}
    )


def coins(episodes, steps, seed=0, old=0.5, new=0.25):
    """Each step is a toss that costs 1 for heads, whose chance is ``old`` and would be ``new``."""
    heads = np.random.default_rng(seed).random((episodes, steps)) < old
    chances = np.where(heads, old, 1 - old), np.where(heads, new, 1 - new)
    return step_table(*chances, heads * 1.0, state=0, action=heads * 1)


def read_coins(log, **options):
    steps = int(log["step"].max()) + 1
    usual = {"horizon": steps, "cost_range": (0, 1), "max_ratio": 1.5, "seed": 0}
    return read_log(log, **{**COLUMNS, **usual, **options})
