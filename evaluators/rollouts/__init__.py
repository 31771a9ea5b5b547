"""The only code that steps an environment: one loop, with adapters for envs and policies."""
