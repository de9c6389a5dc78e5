"""`clean`: which builds and leftovers can be removed."""
