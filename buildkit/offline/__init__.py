"""`fetch --to`: a folder for a site without a network."""
