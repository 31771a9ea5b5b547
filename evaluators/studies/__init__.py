"""The questions that users ask, and the objects that they get back.

A `Bench` holds an env and its signals. It sets a policy up as a `Subject`, which runs a study: a
function that draws episodes until it has enough. `fixed`, `width` and `audit` are the studies of
one policy, and each ends in a `Report`. `compare`, `gate`, `runs` and `sweep` run several subjects
side by side, as the cells of a `grid`.
"""
