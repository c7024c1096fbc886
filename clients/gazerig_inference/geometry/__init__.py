"""Measure a rig with its own cameras: a printed board for them, and a mirror for what they cannot see."""
