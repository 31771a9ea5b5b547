"""Checks by behaviour: whether the env and the policy do the same when asked the same.

A few *trials*, which are never certified, are run the plain way and recorded. Their actions are
then *replayed* on the env, and their observations on the policy. The two are checked apart, because
a network's last bits depend on its batch, and a chaotic env would amplify them.

A replay that differs has one of two causes. *Memory* is anything that one episode leaves for the
next. It makes episodes dependent, so it is refused. *Noise* is randomness that no seed reaches. It
leaves them independent, so the run goes on, by the slow way and with its totals tested.

====================  =================================================================
module                what it catches
====================  =================================================================
`env_replay`          an env or a cost function with memory; copies that interfere
`seed_use`            an env that discards its seed, or rewinds a list when given one
`policy_replay`       a policy with memory, or that acts differently in a batch
`policy_reset`        a policy's ``reset()`` that would erase what it has learnt
`model`               a table of transitions that is not the env's
`worst`               memory that only a rare, costly episode leaves
`totals`              drift, cycles and unlike copies, where nothing can be replayed
====================  =================================================================

`preflight` runs the checks that come before a run, and `rechecks` those that come after each block.
Each function whose name begins with ``refuse`` raises a ``ValueError`` that names the remedy.
"""
