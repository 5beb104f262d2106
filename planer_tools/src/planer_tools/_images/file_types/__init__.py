"""The reader and writer of each type of file that Planer itself offers as a format."""
