"""From episodes to a `CostSample`, weighted if need be. Start at `tables.samples_of`."""
