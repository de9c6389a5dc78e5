"""Writing a first manifest: from this machine, from another site, or from an install script."""
