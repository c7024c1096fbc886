"""Eye features, gaze models, calibration and rig measuring."""
