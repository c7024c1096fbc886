"""Every message and command, one module for each process that owns them."""
