"""Reading logged episodes, for policies that cannot be run again.

`read_log` checks its arguments (`options`), and takes a file to a sample in three steps::

    table = load_table(path, options)            # formats/: text, a workbook or Parquet as a Table
    episodes = find_episodes(table, options)     # episodes/: which rows make each episode
    samples = samples_of(episodes, options)      # samples/: each episode's total, and its weight

`tables/` holds the `Table` that they share, and knows what a column's name and cells mean. A Minari
dataset (`datasets`) and SB3's ``evaluations.npz`` (`evaluations`) already say what their episodes
are, so they go straight to `samples/`.

Wherever a file has two readings, the user must choose. Nothing is guessed, and no episode dropped.
"""

from evaluators.logs.read import read_log

__all__ = ["read_log"]
