"""Where blocks run: in this process, in worker processes, or on any ``Executor``.

By default this process is one of the cores. It starts on the first episodes at once, and hands the
last ones to workers as they become ready, so that all finish together. Timing decides where a block
is cut and where each piece runs, never what the block holds.

A worker may see another env or policy than this process does: a patched module, an edited file, or
an object that pickles only its constructor's arguments. So there are three checks:

- each worker first repeats the trials;
- this process repeats the most extreme episodes of each piece that a worker sends;
- a worker repeats the most extreme episodes that ran here, which are called *challenges*.

`option`     the ``workers=`` argument, and whether a job may use it
`backlog`    one job's work: what waits, what has come back, and running it here
`scheduler`  the loop that keeps every core busy, and what it does when a worker fails
`balance`    the estimates of time, and how many episodes to send or to keep
`dispatch`   the executor, and the requests that are out
`remote`     what runs in a worker
`pool`       our own worker processes, which outlive a run
"""

from evaluators.collect.workers.backlog import Backlog, Round
from evaluators.collect.workers.balance import start_workers_if_slow
from evaluators.collect.workers.option import WorkersOption, checked_workers
from evaluators.collect.workers.scheduler import work_through

__all__ = [
    "Backlog",
    "Round",
    "WorkersOption",
    "checked_workers",
    "start_workers_if_slow",
    "work_through",
]
