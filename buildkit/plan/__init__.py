"""The plan: what a build would do, as data, as a table's rows or as a script."""
