"""Results as plain data, and the formats in which they are stored."""
