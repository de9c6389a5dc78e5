"""Unattended builds: their schedule, their history, and the notices that they send."""
