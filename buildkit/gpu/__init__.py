"""GPU vendors: all that differs between CUDA and ROCm."""
