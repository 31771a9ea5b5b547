"""An env, a policy and their signals as one loop on JAX's device.

`choice` decides whether a run can be compiled. `signals` traces the signals, and `agreement` checks
them against Python. `loop` is the compiled program, and `engine` feeds it blocks of episodes.
"""
