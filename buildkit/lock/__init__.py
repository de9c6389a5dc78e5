"""The lock file and its keys."""
