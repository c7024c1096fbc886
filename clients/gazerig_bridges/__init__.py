"""Carry the rig's bus to other hosts, and to programs that speak Pupil Remote or LSL."""
