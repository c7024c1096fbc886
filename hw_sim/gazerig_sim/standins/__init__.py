"""Stand-ins for the vendors' SDKs. A rig file names them in `sdk`, so they never shadow the real ones."""
