"""Confidence bounds: arrays in, floats out.

Each bound is one-sided. Its proof is in docs/methods.md, under the heading that its docstring
names. These arguments mean the same throughout:

``values``
    A sample of independent totals, sorted downward.
``error``
    δ, the most that the chance can be of the bound missing the truth.
``upper``
    Whether the upper bound is wanted, or else the lower.
``end``
    The end of the cost's range [a, b] on that side: b for an upper bound, and a for a lower.
``share``
    β, the worst share of episodes that a measure reads. It is 0.05 for CVaR at level 0.95.
``tail``
    What the user has declared about the tails of a cost that has no range.
"""
