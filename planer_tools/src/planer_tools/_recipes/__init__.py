"""A model's recipe: what it may hold, how options change it, and running a net by it."""
