# This machine, in minutes: buildkit's MPI backend compiled against a stock wheel.
#
# Facts: the torch below is the one that the tests build on and run. This is no cluster.
schema: 1
description: This machine, the MPI backend on a stock torch wheel
compilers: {c: cc, cxx: c++}
mpi: {wheel: mpich, build: auto}
gpu: {vendor: auto}
build: {strategy: backend, torch: 2.13.0}
