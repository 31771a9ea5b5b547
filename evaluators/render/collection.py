"""How a report's episodes were run, in a few sentences."""

from evaluators.results.collection import Check, Collection, Engine, Reason, Supply

_CHECKS = {
    Check.ENV_FORGETS: "the env forgets on reset",
    Check.BUILDS_AGREE: "a new env repeats an episode",
    Check.COPIES_APART: "copies do not affect each other",
    Check.POLICY_FORGETS: "the policy forgets between episodes",
    Check.ROWS_APART: "the policy acts the same in a batch",
    Check.NO_DRIFT: "totals show no drift and no odd copy",
    Check.PURE: "the env and the policy keep no state and draw only from their keys",
    Check.SIGNALS_AGREE: "each signal's function gives the same compiled as in Python",
}
_REASONS = {
    Reason.DRAWS_WHEN_BUILT: "building the env draws random numbers",
    Reason.BUILDS_DIFFER: "the env differs each time it is built",
    Reason.ROUNDING_CARRIES_OVER: "a used env's physics rounds differently",
    Reason.COPIES_INTERFERE: "copies of the env, or the cost function, share something",
    Reason.ENV_NOT_REPRODUCED: "the env does not follow its seed",
    Reason.PLAIN_FUNCTION: "the policy takes one observation (evaluators.batched is faster)",
    Reason.POLICY_DRAWS: "the policy draws from a shared generator",
    Reason.POLICY_READS_ENV: "the policy shares something with the env or the cost function",
    Reason.ROWS_INTERFERE: "the policy acts differently in a batch",
    Reason.POLICY_NOT_REPRODUCED: "the policy has randomness that no seed reaches",
    Reason.HOLDS_ENV: "the policy or the cost function holds the env itself",
    Reason.WRAPPERS_DRAW: "a wrapper around all the copies draws random numbers",
    Reason.COST_REMEMBERS: (
        "a signal's function may have memory (mark it evaluators.batched if it has none)"
    ),
    Reason.LATE_DISAGREEMENT: "a faster way failed a later check",
    Reason.NO_BUDGET_FOR_CHECKS: "the budget leaves no steps for checks",
    Reason.POLICY_NOT_JAX: "the policy is not a JaxPolicy (which would be compiled with the env)",
    Reason.WRAPPERS_NOT_JAX: "the Python code around the JaxEnv cannot be compiled",
    Reason.SIGNAL_NOT_TRACED: "JAX cannot trace a signal (write its function with jax.numpy)",
    Reason.RESET_POLICY: "a reset policy cannot be compiled",
}
#: How the episodes of each engine that has no copies of the env were stepped.
_ON_ARRAYS = {
    Engine.JAX: "in one loop compiled by JAX",
    Engine.VMAP: "with the env vectorised by JAX",
    Engine.MODEL: "on the env's model",
    Engine.KERNEL: "on Gymnasium's vectorised CartPole",
}


def described(collection: Collection, used_workers: bool) -> str:
    manner = f"Episodes ran {_manner(collection)}"
    if collection.reasons:
        manner += ", since " + " and ".join(_REASONS[reason] for reason in collection.reasons)
    sentences = [f"{manner}."]
    if collection.given > 1 and collection.supply is not Supply.NONE:
        sentences.append(f"The target is the even mixture of the {collection.given:,} copies.")
    if not collection.reproducible:
        sentences.append("They could not be reproduced.")
    checks = [_CHECKS[check] for check in collection.checks]
    if used_workers and collection.engine is not Engine.COMPILED:
        checks.append("workers repeat episodes that ran here")
    if checks:
        sentences.append(f"Checks passed: {'; '.join(checks)}.")
    if collection.carried_over:
        sentences.append(
            f"{collection.carried_over:,} were kept from a resume folder of version 1; those "
            "agree in law with new ones, but cannot be replayed."
        )
    return " ".join(sentences)


def _manner(collection: Collection) -> str:
    engine = collection.engine
    if engine is Engine.COMPILED:
        return "in compiled code, from the env's tabular model and the policy's table"
    is_alone = engine is Engine.ALONE
    pace = "one at a time" if is_alone else f"up to {collection.width:,} at a time"
    if engine in _ON_ARRAYS:
        return f"{pace} {_ON_ARRAYS[engine]}"
    if collection.supply is Supply.NEW:
        return f"{pace}, each on a new env"
    if collection.supply is Supply.GIVEN:
        return f"{pace} on the given env"
    if is_alone:
        return f"{pace} on a reused env"
    return f"{pace} on reused copies of the env"
