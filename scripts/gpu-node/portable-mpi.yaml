# The Open MPI that travels to the node. It must need nothing there but glibc and NVIDIA's driver.
description: A CUDA-aware Open MPI for one node
extends: local
gpu: {vendor: cuda, archs: "9.0"}  # Open MPI has no kernels, so any architecture will do.
mpi:
  build: openmpi
  configure: [--without-ucx, --without-ofi, --without-libnl, --without-munge, --disable-pci,
              --with-pmix=internal, --with-prrte=internal, --with-hwloc=internal,
              --with-libevent=internal]
