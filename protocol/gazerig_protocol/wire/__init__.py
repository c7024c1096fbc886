"""The serial protocols, shared by the drivers and by the simulated devices that answer them."""
