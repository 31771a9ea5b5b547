"""Time to certify a ten-million-row step table, against the time pandas takes to read it."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from evaluators import CVaR, certify, read_log

ROWS = 10_000_000
LENGTH = 200


def step_table(rows: int, workers: int) -> pd.DataFrame:
    """Episodes of `LENGTH` steps, logged by ``workers`` environments that step in turn."""
    turn, worker = np.divmod(np.arange(rows), workers)
    batch, step = np.divmod(turn, LENGTH)
    episode, last = batch * workers + worker, step == LENGTH - 1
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


def seconds(work: Callable[[], object]) -> float:
    """The best of three runs."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main(rows: int = ROWS) -> None:
    print(f"{rows:,} rows\n{'format':<9}{'episodes':<13}{'pandas':>8}{'certify':>9}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        text, parquet = Path(folder, "steps.csv"), Path(folder, "steps.parquet")
        for order, workers in (("in turn", 1), ("interleaved", 8)):
            table = step_table(rows, workers)
            csv.write_csv(pa.Table.from_pandas(table), text)
            table.to_parquet(parquet)
            del table
            for path, read in ((text, pd.read_csv), (parquet, pd.read_parquet)):
                theirs, ours = seconds(partial(read, path)), seconds(partial(certify_log, path))
                print(
                    f"{path.suffix[1:]:<9}{order:<13}{theirs:>7.2f}s{ours:>8.2f}s"
                    f"{ours / theirs:>7.2f}"
                )


if __name__ == "__main__":
    main()
