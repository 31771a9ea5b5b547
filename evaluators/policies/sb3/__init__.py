"""Stable-Baselines3 policies. Importing these modules loads torch."""
