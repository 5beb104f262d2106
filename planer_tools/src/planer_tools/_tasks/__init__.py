"""The work behind the commands, which knows nothing of their arguments or of printing."""
