"""Bounds for one policy, the target, from another's episodes.

Each episode gets a score whose mean is at least the target's, and Gaffke's bound on the scores does
the rest. The notation and the proofs are in docs/off-policy.md, under "Method and proofs".

`paths` holds the episodes, `payoffs` the functions of a total that are scored, `hedge` and `loops`
the scores, and `risks` the bounds. `calibration` checks the logged ratios.
"""
