"""What this machine has: its environment, modules, Python and compilers."""
