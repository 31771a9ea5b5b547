"""Where each episode's randomness comes from.

`seeds` derives an episode's seeds from the run's, and `noise` turns them into draws for a whole
batch. The user's code may have random generators of its own: `held` finds them, and `generators`
seeds them, watches them and puts them back as they were.
"""
