"""The ``evaluations.npz`` of Stable-Baselines3: one row of returns for each checkpoint."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.logs import limits
from evaluators.logs.formats.files import check_unpacked_size, reading
from evaluators.logs.labels import CHECKPOINT_CHOSEN, find_checkpoint
from evaluators.logs.options import Options
from evaluators.logs.samples.totals import sample_of_totals
from mcp_gym.aliases import Array


class _Evaluations(NamedTuple):
    """The arrays under the names that ``EvalCallback`` gives them, with a row a checkpoint."""

    timesteps: Array
    results: Array
    ep_lengths: Array | None


def read_evaluations(path: Path, options: Options) -> list[CostSample]:
    """A sample of one checkpoint's episodes for each of the options' quantities."""
    _check_options(path, options)
    timesteps, results, lengths = _load(path)
    labels = [str(timestep) for timestep in timesteps]
    # Training may restart its count of timesteps, so the last is not always the largest.
    row = find_checkpoint(options.checkpoint, labels, last=len(labels) - 1, source=str(path))
    returns = results[row].astype(np.float64)

    def where(episode: int) -> str:
        return f"{path}, checkpoint {labels[row]}, episode {episode}"

    is_finite = np.isfinite(returns)
    if not is_finite.all():
        episode = int(is_finite.argmin())
        raise ValueError(f"{where(episode)}: the return is {returns[episode]}, not finite")
    return [
        sample_of_totals(
            returns,
            quantity.declared,
            negated=True,
            lengths=None if lengths is None else lengths[row].copy(),
            words=describe("negated reward", 1, "episode"),
            assumptions=[CHECKPOINT_CHOSEN.format(labels[row])],
            where=where,
        )
        for quantity in options.quantities
    ]


def _check_options(path: Path, options: Options) -> None:
    if options.off_policy is not None:
        raise ValueError(f"{path} holds no actions or probabilities, so it judges no target")
    for quantity in options.quantities:
        if quantity.cost not in (None, "reward") or quantity.criterion is not None:
            raise ValueError(
                f"cost={quantity.cost!r} (--cost) is not in {path}, which has only returns; omit it"
            )
    options.require_no_table_options(str(path), rows="episodes")
    options.require_whole_episodes(str(path))


def _load(path: Path) -> _Evaluations:
    check_unpacked_size(path, limits.MAX_UNPACKED_BYTES)
    kind = "plain arrays, and pickles are never loaded"
    with reading(path, kind), np.load(path, allow_pickle=False) as saved:
        arrays = {name: np.asarray(saved[name]) for name in _Evaluations._fields if name in saved}
    if "timesteps" not in arrays or "results" not in arrays:
        raise ValueError(
            f"{path} lacks the array 'timesteps' or 'results'; give the evaluations.npz that "
            "EvalCallback saved"
        )
    timesteps = arrays["timesteps"]
    results = arrays["results"]
    lengths = arrays.get("ep_lengths")
    if results.ndim == 3 and results.shape[2] == 1:  # older versions keep the env's axis
        results = results[..., 0]
    has_a_row_for_each = results.ndim == 2 and timesteps.shape == (len(results),)
    if not has_a_row_for_each or not results.size or results.dtype.kind not in "iuf":
        raise ValueError(
            f"{path} must have one row of numeric results for each of its {timesteps.size} "
            f"timesteps, got {results.dtype} of shape {results.shape}"
        )
    if lengths is not None and lengths.shape != results.shape:
        raise ValueError(
            f"{path} must have ep_lengths of shape {results.shape}, got {lengths.shape}"
        )
    return _Evaluations(timesteps, results, lengths)
