"""Time to certify a ten-million-row step table, against the time pandas takes to read it.

Run it with ``python -m benchmarks logs``.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.common import show, timed
from evaluators import CVaR, certify, read_log

ROWS = 10_000_000
LENGTH = 200
REPEATS = 5


def step_table(rows: int, workers: int) -> pd.DataFrame:
    """Episodes of `LENGTH` steps, logged by ``workers`` environments that step in turn."""
    turn, worker = np.divmod(np.arange(rows), workers)
    batch, step = np.divmod(turn, LENGTH)
    episode = batch * workers + worker
    last = step == LENGTH - 1
    return pd.DataFrame(
        {
            "episode": episode,
            "step": step,
            "cost": np.random.default_rng(0).random(rows).round(6),
            "terminated": last & (episode % 2 == 0),
            "truncated": last & (episode % 2 == 1),
        }
    )


def certify_log(source: Path | pd.DataFrame) -> None:
    certify(read_log(source, gamma=0.99, cost_range=(0, 1)), [CVaR(0.95)])


def compare(read: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """The least times of pandas and of ours, in turns, so that a busy machine slows both."""
    theirs, ours = [], []
    for _ in range(REPEATS):
        theirs.append(timed(partial(read, path))[0])
        ours.append(timed(partial(certify_log, path))[0])
    return min(theirs), min(ours)


def main(rows: int = ROWS) -> None:
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "steps.csv")
        parquet = Path(folder, "steps.parquet")
        for order, workers in (("in turn", 1), ("interleaved", 8)):
            table = step_table(rows, workers)
            csv.write_csv(pa.Table.from_pandas(table), text)
            table.to_parquet(parquet)
            del table
            for path, read in ((text, pd.read_csv), (parquet, pd.read_parquet)):
                theirs, ours = compare(read, path)
                name = f"{path.suffix[1:]}, episodes {order}"
                show(name, ours / theirs, at_most=3, note=f"{ours:.2f} s")
