# This machine, in minutes: PyTorch's MPI backend compiled against a stock wheel.
#
# Facts: the pair below is the one that the tests build and run. This is no cluster.
# The sources are upstream's, because the fork's need CUDA headers even on a CPU.
schema: 1
description: This machine, the MPI backend on a stock torch wheel
source:
  debian: pytorch
  suite: trixie
  fallback: {git: "https://github.com/pytorch/pytorch", ref: v2.6.0}
  files:
    version.txt: f95343f4f615d490da7f6bf19585218fe9df68d4a542592f2ba1a69e10ccdf2c
    torch/csrc/distributed/c10d/ProcessGroupMPI.cpp: fc5c57c8d4e5b2d69a077a66a5c35697d87bd5ef0a327b49813bd50982cdc0d7
    torch/csrc/distributed/c10d/ProcessGroupMPI.hpp: 2bd4911e8e64e76b25d53f1e985df5d88a311b0a9ccec9e2a7aebf0f0b6833d3
patches: [mpi-backend]
compilers: {c: cc, cxx: c++}
mpi: {wheel: mpich, build: auto}
gpu: {vendor: auto}
build: {strategy: backend, torch: 2.13.0}
