"""The 3D model of one eye: what cameras see of it, its fit to one bundle, and its fit to a person."""
