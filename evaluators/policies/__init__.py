"""Every form of policy, behind one interface."""
