"""Every form of policy, behind one interface.

`forms.adapt` turns what the user passed into a `base.Policy`, which the episode loops run.
`likelihoods.likelihoods_of` asks a policy how likely it is to take the actions in a log.
"""
