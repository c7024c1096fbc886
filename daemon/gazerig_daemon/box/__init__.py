"""The trigger and LED box: its port, the conversation on it, and the daemon's use of that."""
