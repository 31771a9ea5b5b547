"""Confidence bounds: arrays in, floats out.

Each bound is one-sided and misses with probability at most its ``error``. Samples come sorted
downward. The proofs are in the manual, under "Methods".
"""
