"""Gaze networks: datasets from recordings, training, scoring, and running without PyTorch."""
