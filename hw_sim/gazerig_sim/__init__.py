"""The simulator: a subject, the optics and the devices, standing below the real drivers."""
