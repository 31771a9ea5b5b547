"""Every form of env, behind one interface."""
