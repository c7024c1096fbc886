"""Write, read, verify and export recordings."""
