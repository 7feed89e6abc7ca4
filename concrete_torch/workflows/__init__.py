"""Each command's steps in order, its settings, and the folders that it writes."""
