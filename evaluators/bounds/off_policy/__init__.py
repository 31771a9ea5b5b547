"""Bounds for one policy from another's episodes. docs/off-policy.md has the proofs."""
