"""The user's model and example: loading them, running them, and leaving them unchanged."""
