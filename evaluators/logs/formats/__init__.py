"""From a file of any format to a `Table`. Start at `load.load_table`."""
