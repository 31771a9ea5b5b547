"""What an env does when ``reset`` is given no seed, as in training.

Certified episodes are all seeded. So they misrepresent an env that throws its seed away, or that
goes back to the top of a list whenever it gets one.
"""

from collections.abc import Sequence
from contextlib import suppress

from evaluators.collect.checks.trials import Meter, Trial, numbers, same
from evaluators.data.batches import snapshot
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copy

_STARTS = 8
_STEPS = 100  # of each episode that is compared
_FEWEST_RESETS, _MOST_RESETS = 3, 32


def refuse_fixed_seed(trials: Sequence[Trial], env: Copy, meter: Meter) -> None:
    """Refuse an env that varies when it is given no seed, but not from seed to seed."""
    firsts = [trial.moments[0] for trial in trials]
    openings = [(moment.observation, moment.following, moment.reward) for moment in firsts]
    if not all(same(openings[0], other) for other in openings) or not meter.affords(2 * _STARTS):
        return
    trial, left_alone = trials[0].first(1), set()
    for shift in range(1, _STARTS + 1):
        left_alone.add(_outcome(trial, env, _shifted(trial.seeds, shift), False, meter))
        if len(left_alone) < shift:
            return
    seeded = {_outcome(trial, env, _shifted(trial.seeds, i), True, meter) for i in range(_STARTS)}
    if len(seeded) == 1:
        raise ValueError(
            "the env gives one and the same episode for every seed, though it varies when it "
            "is given none; make reset() pass its seed on, with super().reset(seed=seed)"
        )


def refuse_rewinding(trials: Sequence[Trial], env: Copy, meter: Meter, steps: int) -> None:
    """Refuse an env whose episodes go by the number of resets since a seeded one.

    Every generator that can be found is put in one state before each reset. If episodes still vary,
    that comes from a count, or from a hidden generator; and only a generator varies with the seed.
    """
    trial = min(trials, key=len).first(_STEPS)
    resets = min(max(steps // len(trial), _FEWEST_RESETS), _MOST_RESETS)
    if not meter.affords(resets * len(trial)):
        return

    def after_seed(shift: int) -> list[bytes]:
        env.start(_shifted(trial.seeds, shift))
        return [_outcome(trial, env, trial.seeds, False, meter) for _ in range(resets)]

    outcomes = after_seed(0)
    if len(set(outcomes)) == 1:
        return
    for shift in range(1, 3 * _STARTS):
        if not meter.affords(resets * len(trial)) or after_seed(shift) != outcomes:
            return
    raise ValueError(
        "the env walks through scenarios or follows a curriculum, and goes back to the first "
        "whenever reset() is given a seed, so only that one would be certified; draw the scenario "
        "from self.np_random instead, or fix the level"
    )


def _shifted(seeds: Seeds, shift: int) -> Seeds:
    return seeds._replace(env=seeds.env ^ shift, shared=seeds.shared ^ shift)


def _outcome(trial: Trial, env: Copy, seeds: Seeds, seeded: bool, meter: Meter) -> bytes:
    """What the trial's actions give from another start, for as long as they are legal there."""
    seen = []
    with suppress(Exception):  # the env may need a seed, or reject an action in this other state
        seen.append(snapshot(env.start(seeds, seeded=seeded)))
        for moment in trial.moments:
            if moment.mask is not None and not same(env.masks(), moment.mask):
                break
            meter.add(1)
            observation, reward, terminated, truncated, _ = env.step(snapshot(moment.action))
            seen += [snapshot(observation), reward]
            if terminated or truncated:
                break
    return numbers(seen).tobytes()
