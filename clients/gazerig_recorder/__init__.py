"""Record the bus, and replay a recording onto one."""
