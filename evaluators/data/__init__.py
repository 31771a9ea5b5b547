"""Episodes and their costs: the table, its samples, and what is known of their range."""
