"""FLIR cameras: the SDK in a child process, and the daemon's end of it."""
