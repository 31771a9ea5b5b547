"""Torch modules. Importing these modules loads torch."""
