"""What surrounds a compile: its context, CMake's build folder and the caches."""
