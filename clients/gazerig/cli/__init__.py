"""Both command lines. Each module imports the heavy packages inside its commands, so help is instant."""
