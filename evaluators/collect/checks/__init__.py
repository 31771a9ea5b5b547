"""Checks by behaviour: whether the env and the policy do the same when asked the same.

A few trial episodes, which are never certified, are run the plain way and recorded. Their actions
are then replayed on the env, and their observations on the policy. The two are checked apart,
because a network's last bits depend on its batch, and a chaotic env would amplify them.
"""
