"""What a `RiskCallback` says: rows for SB3's logger, and sentences for the console."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from stable_baselines3.common.logger import Logger

from evaluators.bounds.binomial import episodes_to_see
from evaluators.data.assumptions import limit_each_step
from evaluators.render import answers
from evaluators.sb3.evaluation import Evaluation
from evaluators.sb3.history import clipped_columns, plain_columns
from evaluators.sb3.objective import Objective


class Notice(NamedTuple):
    """Something to know before training. If it ``prevents_bound``, no model can be certified."""

    text: str
    prevents_bound: bool


def notices(objective: Objective, error: float, episodes: int) -> Iterator[Notice]:
    """What each deciding measure needs of evaluations that have this error and these episodes."""
    for watched in objective.deciding:
        name = watched.signal
        measure = watched.measure
        request = objective.panel.requests[name]
        target = objective.targets.get(name)
        if target is not None and not request.can_bound(measure, target):
            remedy = "clip, floor, cap or a range"
            if limit_each_step(target.premises):
                remedy = "a horizon, since a step's range is known but not the number of steps"
            yield Notice(
                f"RiskCallback: no range is known for the total of {name!r}, so its {measure} has "
                f"no safe bound, and a clipped one is logged. Pass a RiskEvaluator with {remedy}, "
                "or choose by measure=VaR(0.95), which needs none.",
                prevents_bound=True,
            )
            continue
        upper_error = request.side_error(measure, request.errors(error)[measure], upper=True)
        needed = episodes_to_see(measure.share, upper_error)
        if needed > 1:
            yield Notice(
                f"RiskCallback: a bound on {measure} of {name!r} needs at least {needed:,} "
                f"episodes in each evaluation, and n_eval_episodes is {episodes:,}.",
                prevents_bound=episodes < needed,
            )


def summary(evaluation: Evaluation, objective: Objective) -> str:
    """One line on the measures that choose the best model."""
    sentences = []
    for watched in objective.watched:
        signal = evaluation.report.signals[watched.signal]
        certificate = answers.best_known(watched.certificate(evaluation.report))
        sentences.append(answers.sentence(signal, certificate))
    if evaluation.is_new_best:
        sentences.append("New best." if evaluation.is_certified else "New best (uncertified).")
    return f"Risk at {evaluation.timesteps:,} timesteps: {' '.join(sentences)}"


def write_row(logger: Logger, evaluation: Evaluation) -> None:
    """Write an evaluation to the logger, as a row of its own."""
    row = {f"risk/{name}": value for name, value in plain_columns(evaluation.report).items()}
    row["risk/mean_return"] = evaluation.mean_return
    row["risk/certified"] = int(evaluation.is_certified)
    for name, value in clipped_columns(evaluation.report).items():
        row[f"risk_clipped/{name}"] = value
    with _pending_keys_set_aside(logger):
        for key, value in row.items():
            # SB3 would write Infinity, which is not JSON.
            exclude = None if math.isfinite(value) else ("json", "tensorboard")
            logger.record(key, value, exclude)
        logger.record("time/total_timesteps", evaluation.timesteps, exclude="tensorboard")
        logger.dump(evaluation.timesteps)


@contextmanager
def _pending_keys_set_aside(logger: Logger) -> Iterator[None]:
    """Keep what training has recorded for its own next row, which a dump would otherwise take."""
    tables: list[dict[str, Any]] = [
        logger.name_to_value,
        logger.name_to_count,
        logger.name_to_excluded,
    ]
    pending = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, kept in zip(tables, pending, strict=True):
            table.clear()
            table.update(kept)
