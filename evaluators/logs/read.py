"""`read_log`: from any supported log to a `CostSample`."""

import os
import re
import reprlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, overload

from evaluators.data.declarations import Declarations
from evaluators.data.sample import CostSample, Kind
from evaluators.data.signals import Signal, SignalSamples, checked_signals
from evaluators.data.tails import NoisyCosts, SubExponential
from evaluators.logs.off_policy import OffPolicy
from evaluators.logs.options import Options
from mcp_gym.aliases import Range

_MINARI_ID = re.compile(r"[-\w]+(/[-\w]+)*-v\d+")
_WORKBOOKS = (".xlsx", ".xlsm")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")


@overload
def read_log(source: Any, *, signals: Mapping[str, Signal], **options: Any) -> SignalSamples: ...
@overload
def read_log(source: Any, *, signals: None = None, **options: Any) -> CostSample: ...
def read_log(  # type: ignore[misc]
    source: Any,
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
    behaviour: Any = None,
    target: Any = None,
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
    cost_range, total_range
        Bounds on one step's cost and on an episode's total. They never come from the log.
    tail
        A declared tail, for costs that have no range.
    cap
        Certify min(total, cap).
    fixed_policy
        State that one unchanging policy wrote a Monitor file or a combined Minari dataset.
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
    options = Options.of(
        gamma=gamma,
        horizon=horizon,
        cost=cost,
        declared=Declarations.of(cost_range, total_range, tail, cap),
        fixed_policy=fixed_policy,
        checkpoint=checkpoint,
        decimal=decimal,
        rows=rows,
        select=select,
        pool=pool,
        sheet=sheet,
        off_policy=OffPolicy.of(
            behaviour=behaviour,
            target=target,
            max_ratio=max_ratio,
            observation=observation,
            action=action,
            deterministic=deterministic,
            seed=seed,
        ),
    )
    is_path = isinstance(source, str | os.PathLike)
    if sheet is not None and not (is_path and Path(source).suffix.lower() in _WORKBOOKS):
        raise ValueError(f"sheet={sheet!r} (--sheet) is for an .xlsx file; leave it out")
    read = (
        partial(_read_path, Path(source).expanduser()) if is_path else partial(_read_object, source)
    )
    if signals is None:
        return read([options])[0]
    if cost is not None or options.declared != Declarations():
        raise ValueError("with signals, give columns and ranges to each signal, not to read_log")
    named = checked_signals(signals)
    samples = read([options.for_signal(name, signal) for name, signal in named.items()])
    return SignalSamples(
        {
            name: replace(sample, negated_reward=signal.kind is Kind.RETURN)
            for (name, signal), sample in zip(named.items(), samples, strict=True)
        },
        named,
    )


# Each reader is imported on use, since pandas, pyarrow, numba and minari are slow to load.
def _read_path(path: Path, wanted: Sequence[Options]) -> list[CostSample]:
    if monitors := sorted(path.glob("*monitor.csv")):
        from evaluators.logs.monitors import load_monitors
        from evaluators.logs.tabular import read_table

        return read_table(load_monitors(path, monitors, wanted[0]), wanted)
    if path.is_dir() or (not path.exists() and _MINARI_ID.fullmatch(path.as_posix())):
        from evaluators.logs.datasets import load_dataset, read_dataset

        dataset = load_dataset(path)
        return [read_dataset(dataset, options) for options in wanted]
    if not path.is_file():
        raise FileNotFoundError(f"{path} is not a file; give the path of a saved log")
    if path.suffix.lower() == ".npz":
        from evaluators.logs.evaluations import read_evaluations

        if wanted[0].off_policy is not None:
            raise ValueError(f"{path} holds no actions or probabilities, so it judges no target")
        return [read_evaluations(path, options) for options in wanted]
    return _read_table_file(path, wanted)


def _read_table_file(path: Path, wanted: Sequence[Options]) -> list[CostSample]:
    from evaluators.logs import frames, tabular, text

    loaders = {
        **dict.fromkeys((".parquet", ".pq"), frames.load_parquet),
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), frames.load_json_lines),
        **dict.fromkeys(_WORKBOOKS, frames.load_workbook),
        ".npy": frames.load_array,
    }
    unpacked = path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path
    load = loaders.get(unpacked.suffix.lower(), text.load_text)
    return tabular.read_table(load(path, wanted[0]), wanted)


def _read_object(source: Any, wanted: Sequence[Options]) -> list[CostSample]:
    if _is_a(source, "minari", "MinariDataset"):
        from evaluators.logs.datasets import read_dataset

        return [read_dataset(source, options) for options in wanted]
    if _is_a(source, "pandas", "DataFrame") or _is_a(source, "pandas", "Series"):
        from evaluators.logs.frames import load_frame
        from evaluators.logs.tabular import read_table

        return read_table(load_frame(source, wanted[0]), wanted)
    raise TypeError(
        f"source must be a path, a DataFrame or a Minari dataset, got {reprlib.repr(source)}; "
        "an array of totals goes straight to certify"
    )


def _is_a(value: Any, module: str, name: str) -> bool:
    """Whether ``value`` is of a class whose module, if it is, must be loaded already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
