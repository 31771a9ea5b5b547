"""From a policy and a simulator to an episode table.

The *plain run* defines the answer: episode i is what a new env, or the very object that the user
passed, gives when it is reset with that episode's seeds, alone, under the policy started afresh.
Every faster way is a *shortcut*, which is taken only if it is right by construction or the checks
have seen it agree. If it fails a check later, the run starts again without it.

Each of these adds one thing to the one before:

`Settings`  the evaluator's arguments
`Problem`   the env: each signal's range in it, and its tabular model if it has one
`Task`      the policy. This says all that an episode is, however it is run
`Job`       a seed, and the *engine* that `choice` picked. It runs any block and checks it
`Runner`    the sample so far. It cuts what a study asks for into blocks, and keeps their episodes

A *block* is some consecutive episodes, and is the unit of checking and of saving. `RunPlan` is the
way in: it builds the job and the runner, and builds them again after a failed check.

The rest, by subject:

reading a step       `tracks`, `costs`, `events`, `batched_costs`, `reach`
the episode loops    `engines`, which calls `alone` (the plain run), `together`, `compiled` or `jax`
how far to run       `stopping`, `budget`, `round_budget`
where blocks run     `workers`
saving and resuming  `journal`, `study_journal`, `resuming`, `fingerprint`, `provenance`
"""
