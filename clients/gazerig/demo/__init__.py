"""`gazerig demo`: the whole system on the simulator, scored against its truth."""
