"""From a net's maps to objects, their labels and their measurements."""
