"""Episodes and their costs, as plain data that knows nothing of how they were run.

A `Signal` says what to measure of each episode, and `Declarations` what the user promises of it.
Together with what the env proves, they make a `Target`, which turns observed sums into a
`CostSample`: for each episode, an interval that holds its full cost.
"""
