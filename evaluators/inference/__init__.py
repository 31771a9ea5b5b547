"""From a sample to certificates: which bound serves which measure, and at what error."""
