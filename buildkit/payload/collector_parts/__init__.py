"""The modules that `./invoke docs` joins into the single file ../collector.py.

They and the modules that they import must run on Python 3.6 with only the standard library. In the
single file they share one namespace, so they import names from each other, and never modules.
"""
