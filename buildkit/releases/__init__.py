"""What users get of a build: activation, modulefiles, their own venvs, pins and leases."""
