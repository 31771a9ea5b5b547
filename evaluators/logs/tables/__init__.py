"""The rows of a log as a `Table`, and what the names and the cells of its columns mean."""
