"""Where each episode's randomness comes from."""
