"""Checking and timing every communication operation of a build."""
