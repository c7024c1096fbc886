"""What every gazerig process shares: messages, topics, the bus, the frame ring and the rig file."""
