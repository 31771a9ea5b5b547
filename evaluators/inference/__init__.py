"""From a sample to certificates: which bound serves which measure, and at what error.

A `Panel` has a `Request` for each signal. A request shares its error among its measures, by the
rules in `spending`, and a `Certifier` turns each measure's share into a `Certificate`.
"""
