"""Pupil Remote and the IPC backbone, as Pupil Capture 3.5 speaks them."""
