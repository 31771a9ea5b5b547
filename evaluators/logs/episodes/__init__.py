"""From a `Table` to the episodes of one policy. Start at `find.find_episodes`."""
