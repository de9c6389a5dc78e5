"""Support for the compile: its context, CMake's build folder and the compiler caches."""
