"""Carry the rig's bus to other hosts."""
