"""`read_log`: from any supported log to a `CostSample`."""

import os
import re
import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from evaluators.data.declarations import Declarations
from evaluators.data.sample import CostSample, Kind
from evaluators.data.signals import Signal, SignalSamples, checked_signals
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.logs.off_policy import OffPolicy
from evaluators.logs.options import WORKBOOK_SUFFIXES, Options, Quantity
from mcp_gym.aliases import Range

if TYPE_CHECKING:
    from evaluators.logs.tables.table import Table
    from evaluators.policies.likelihoods import LoggedPolicyLike

_MINARI_ID = re.compile(r"[-\w]+(/[-\w]+)*-v\d+")  # such as D4RL/door/human-v2


@overload
def read_log(source: object, *, signals: Mapping[str, Signal], **options: Any) -> SignalSamples: ...
@overload
def read_log(source: object, *, signals: None = None, **options: Any) -> CostSample: ...
def read_log(  # type: ignore[misc]
    source: object,
    *,
    signals: Mapping[str, Signal] | None = None,
    gamma: float | None = None,
    horizon: int | str | None = None,
    cost: str | None = None,
    cost_range: Range | None = None,
    total_range: Range | None = None,
    tail: SubExponential | NoisyCosts | None = None,
    cap: float | None = None,
    fixed_policy: bool = False,
    checkpoint: int | str | None = None,
    decimal: str | None = None,
    rows: str | None = None,
    select: Mapping[str, object] | None = None,
    pool: str | Sequence[str] | None = None,
    sheet: str | None = None,
    behaviour: "LoggedPolicyLike" = None,
    target: "LoggedPolicyLike" = None,
    max_ratio: float | None = None,
    observation: str | Sequence[str] | None = None,
    action: str | Sequence[str] | None = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> CostSample | SignalSamples:
    """Read logged episodes into a sample that `certify` accepts.

    Parameters
    ----------
    source
        A table of totals or of steps (CSV or JSON Lines, perhaps compressed, xlsx, Parquet,
        ``.npy``, a DataFrame or a Series), a Stable-Baselines3 Monitor file, a folder of them or
        ``evaluations.npz``, or a Minari dataset (the object, its folder or its local id).
    signals
        A `Return`, `Cost` or `Event` for each name, in place of ``cost`` and its ranges. The result
        is then a dict of samples of the same episodes, which `certify` accepts too.
    gamma
        The discount, 1 by default. Only steps can be discounted.
    horizon
        A number of steps, ``"episode"`` (the default when ``gamma`` is 1), or None for the
        infinite horizon.
    cost
        A column of costs, ``"reward"``, ``"reward:COLUMN"`` to negate another column,
        ``"termination"``, or ``"info:KEY"`` for Minari. By default the names of the columns decide.
        For a column with no name, ``"cost"`` or ``"reward"`` gives its sign.
        ``"last:COLUMN"`` reads a running total, and ``"sum:COLUMN"`` adds up steps whatever their
        column is called. ``"reward:"`` may come before either.
    cost_range, total_range
        Bounds on one step's cost and on an episode's total. They never come from the log.
    tail
        A declared tail, for costs that have no range.
    cap
        Certify min(total, cap).
    fixed_policy
        State that one unchanging policy wrote a Monitor file, a combined Minari dataset, or a
        table with a changing column such as ``epsilon``.
    checkpoint
        Which checkpoint to read, where the log has several: its timestep or label, or ``"last"``
        for the last one written. Choose it before looking at the results.
    decimal
        ``"."`` or ``","``, for text in which a number such as 1,234 could be read either way.
    rows
        ``"episodes"`` or ``"steps"``: what each row is, where the table does not say.
    select
        The value to keep in each of some columns, such as ``{"algorithm": "ppo"}``. Choose it
        before looking at the results.
    pool
        One or more columns, such as ``"seed"``, whose values are to be read as one policy.
    sheet
        The sheet to read, where a workbook has numbers on several.
    behaviour, target
        To judge a policy that did not write the log: the one that did, and the one to judge. Each
        is a column of its probabilities or densities of the logged actions (``"log:COLUMN"`` for
        logarithms), a table, an SB3 model, a torch distribution, or a function or module that
        returns one or a discrete action.
    max_ratio
        A promise that the target is never more than this many times as likely as the behaviour
        policy to take any action, logged or not. It narrows the intervals, often severalfold.
    observation, action
        The columns that a policy is asked about, if they are not found by their names.
    deterministic
        Judge the target's likeliest action, and not its sampling.
    seed
        Fixes which episodes tune the off-policy bounds. By default one is drawn, and recorded.

    Returns
    -------
    CostSample
        Every episode, in order of first appearance. One that was not seen to its end is an
        interval. Its ``assumptions`` say what was taken on trust. With a ``target`` it is
        weighted, and `certify` then speaks of that policy.

    Raises
    ------
    ValueError
        If the log is malformed or ambiguous, or cannot support the options.
    FileNotFoundError
        If there is no such file or local dataset. Nothing is ever downloaded.

    Examples
    --------
    >>> import pandas as pd
    >>> steps = pd.DataFrame({"episode": [0, 0, 1], "reward": [-1.0, -2.0, -5.0]})
    >>> read_log(steps, rows="steps").totals
    array([3., 5.])
    """
    declared = Declarations.of(cost_range, total_range, tail, cap)
    if signals is None:
        quantities = [Quantity(cost, declared)]
    elif cost is None and declared == Declarations():
        signals = checked_signals(signals)
        quantities = [Quantity.of_signal(name, signal) for name, signal in signals.items()]
    else:
        raise ValueError("with signals, give columns and ranges to each signal, not to read_log")
    off_policy = OffPolicy.of(
        behaviour=behaviour,
        target=target,
        max_ratio=max_ratio,
        observation=observation,
        action=action,
        deterministic=deterministic,
        seed=seed,
    )
    options = Options.of(
        quantities,
        off_policy,
        gamma=gamma,
        horizon=horizon,
        fixed_policy=fixed_policy,
        checkpoint=checkpoint,
        decimal=decimal,
        rows=rows,
        select=select,
        pool=pool,
        sheet=sheet,
    )
    samples = _read(source, options)
    if signals is None:
        return samples[0]
    by_name = {
        name: replace(sample, negated_reward=signal.kind is Kind.RETURN)
        for (name, signal), sample in zip(signals.items(), samples, strict=True)
    }
    return SignalSamples(by_name, signals)


def _read(source: object, options: Options) -> list[CostSample]:
    """A sample for each of the options' quantities."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    is_workbook = path is not None and path.suffix.lower() in WORKBOOK_SUFFIXES
    if options.sheet is not None and not is_workbook:
        raise ValueError(f"sheet={options.sheet!r} (--sheet) is for an .xlsx file; leave it out")
    if path is None:
        return _read_object(source, options)
    return _read_path(path, options)


# Each reader is imported on use, since pandas, pyarrow, numba and minari are slow to load.


def _read_path(path: Path, options: Options) -> list[CostSample]:
    monitor_files = sorted(path.glob("*monitor.csv"))
    if monitor_files:
        from evaluators.logs.formats.monitors import load_monitors

        return _read_table(load_monitors(path, monitor_files, options), options)
    is_dataset_id = not path.exists() and _MINARI_ID.fullmatch(path.as_posix())
    if path.is_dir() or is_dataset_id:
        from evaluators.logs.datasets import load_dataset, read_dataset

        return read_dataset(load_dataset(path), options)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; give the path of a saved log")
    if path.suffix.lower() == ".npz":
        from evaluators.logs.evaluations import read_evaluations

        return read_evaluations(path, options)
    from evaluators.logs.formats.load import load_table

    return _read_table(load_table(path, options), options)


def _read_object(source: object, options: Options) -> list[CostSample]:
    minari = sys.modules.get("minari")  # whoever holds a dataset has imported it
    if minari is not None and isinstance(source, minari.MinariDataset):
        from evaluators.logs.datasets import read_dataset

        return read_dataset(source, options)
    import pandas as pd

    from evaluators.logs.formats.frames import load_frame

    if not isinstance(source, pd.DataFrame | pd.Series):
        raise TypeError(
            f"source must be a path, a DataFrame or a Minari dataset, got {reprlib.repr(source)}; "
            "an array of totals goes straight to certify"
        )
    return _read_table(load_frame(pd.DataFrame(source), options), options)


def _read_table(table: "Table", options: Options) -> list[CostSample]:
    from evaluators.logs.episodes.find import find_episodes
    from evaluators.logs.samples.tables import check_columns, samples_of

    check_columns(table.header, options)  # a table that is no log gets the clearest error here
    return samples_of(find_episodes(table, options), options)
