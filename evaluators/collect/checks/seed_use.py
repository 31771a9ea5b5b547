"""Comparing an env's seeded resets with unseeded ones, such as it gets in training.

Certified episodes are all seeded. So they would misrepresent an env that discards its seed for a
fixed one, or that goes back to the top of a list whenever it gets one. Both are refused.
"""

from collections.abc import Sequence
from contextlib import suppress

from evaluators.collect.checks.comparing import numbers, same
from evaluators.collect.checks.trials import Meter, Trial
from evaluators.data.batches import snapshot
from evaluators.seeding.seeds import Seeds
from evaluators.simulators.base import Copy

# Looking for a fixed seed: this many first steps with no seed, and as many with one.
_STARTS = 8

# Looking for a list that rewinds.
_MOST_STEPS_OF_AN_EPISODE = 100
_FEWEST_RESETS = 3
_MOST_RESETS = 32
#: So many seeds must give the same episodes, since a hidden generator could agree on a few by luck.
_SEEDS_THAT_MUST_AGREE = 24


def refuse_fixed_seed(trials: Sequence[Trial], env: Copy, meter: Meter) -> None:
    """Refuse an env whose first step always varies without a seed, but never from seed to seed."""
    firsts = [trial.step_records[0] for trial in trials]
    openings = [
        (step_record.observation, step_record.following, step_record.reward)
        for step_record in firsts
    ]
    trials_vary = not all(same(openings[0], other) for other in openings)
    if trials_vary or not meter.affords(2 * _STARTS):
        return
    trial = trials[0].first(1)

    def first_step(variant: int, *, seeded: bool) -> bytes:
        return _outcome(trial, env, _other_seeds(trial.seeds, variant), meter, seeded=seeded)

    unseeded = set()
    for variant in range(1, _STARTS + 1):
        outcome = first_step(variant, seeded=False)
        if outcome in unseeded:  # so the seeded ones may be alike by nature, or by luck
            return
        unseeded.add(outcome)
    if len({first_step(variant, seeded=True) for variant in range(_STARTS)}) == 1:
        raise ValueError(
            "the env gives one and the same episode for every seed, though it varies when it "
            "is given none; make reset() pass its seed on, with super().reset(seed=seed)"
        )


def refuse_rewinding(trials: Sequence[Trial], env: Copy, meter: Meter, steps: int) -> None:
    """Refuse an env whose episodes go by the number of resets since a seeded one.

    Every generator that can be found is put in one state before each unseeded reset. If episodes
    still vary, that comes from a count or from a hidden generator, and only a generator would vary
    with the earlier seed. An env that passes usually takes about ``steps``.
    """
    trial = min(trials, key=len).first(_MOST_STEPS_OF_AN_EPISODE)
    resets = min(max(steps // len(trial), _FEWEST_RESETS), _MOST_RESETS)
    steps_for_one_seed = resets * len(trial)

    def episodes_after_seed(variant: int) -> list[bytes]:
        env.start(_other_seeds(trial.seeds, variant))
        return [_outcome(trial, env, trial.seeds, meter, seeded=False) for _ in range(resets)]

    if not meter.affords(steps_for_one_seed):
        return
    episodes = episodes_after_seed(0)
    if len(set(episodes)) == 1:
        return
    for variant in range(1, _SEEDS_THAT_MUST_AGREE):
        if not meter.affords(steps_for_one_seed) or episodes_after_seed(variant) != episodes:
            return
    raise ValueError(
        "the env walks through scenarios or follows a curriculum, and goes back to the first "
        "whenever reset() is given a seed, so only that one would be certified; draw the scenario "
        "from self.np_random instead, or fix the level"
    )


def _other_seeds(seeds: Seeds, variant: int) -> Seeds:
    """Other seeds for the env, which draw the same copy. Variant 0 changes nothing."""
    return seeds._replace(env=seeds.env ^ variant, shared=seeds.shared ^ variant)


def _outcome(trial: Trial, env: Copy, seeds: Seeds, meter: Meter, *, seeded: bool) -> bytes:
    """What the trial's actions give from another start, for as long as they are legal there."""
    seen = []
    with suppress(Exception):  # the env may need a seed, or reject an action in this other state
        seen.append(snapshot(env.start(seeds, seeded=seeded)))
        for step_record in trial.step_records:
            if step_record.mask is not None and not same(env.masks(), step_record.mask):
                break
            meter.add(1)
            observation, reward, terminated, truncated, _ = env.step(snapshot(step_record.action))
            seen += [snapshot(observation), reward]
            if terminated or truncated:
                break
    return numbers(seen).tobytes()
