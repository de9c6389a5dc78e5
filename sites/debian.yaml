# Real PyTorch 2.6.0 without GitHub or a GPU, from Debian 13's source package and libraries.
# It exists to test a full build: the code is not optimised, so do not train with it.
#
# Facts: the package's debian/rules. This is no cluster, and it has been run to the end.
# On Debian 13, first: apt-get build-dep pytorch; apt-get install clang lld ccache git python3-venv
# On Debian 12: scripts/build-on-debian-13
schema: 1
description: Debian 13, all of PyTorch 2.6.0 on the CPU, unoptimised
python: /usr/bin/python3
source: {debian: pytorch, suite: trixie}
patches: [debian]
compilers: {c: clang, cxx: clang++}
mpi: {cc: mpicc.openmpi}
gpu: {vendor: none}
build:
  env:
    # What Debian's tree expects.
    USE_SYSTEM_LIBS: "ON"
    BLAS: Generic
    GENERIC_BLAS_LIBRARIES: blas
    ONNX_NAMESPACE: onnx
    SOVERSION: 2.6
    PYTORCH_VERSION: 2.6.0
    PATCH: 0
    CFLAGS: -I/usr
    CXXFLAGS: -I/usr
    USE_TENSORPIPE: 1
    # Debian's libgloo.so links Open MPI, which would be loaded beside any other MPI.
    USE_GLOO: 0
    # For a short compile. PyTorch puts -O2 after CXXFLAGS, so only clang's override removes it.
    CCC_OVERRIDE_OPTIONS: "# O0"
    LDFLAGS: -fuse-ld=lld
    BUILD_FUNCTORCH: 0
    USE_FBGEMM: 0
    USE_FLASH_ATTENTION: 0
    USE_ITT: 0
    USE_KINETO: 0
    USE_MEM_EFF_ATTENTION: 0
    USE_MKLDNN: 0
    USE_NNPACK: 0
    USE_NUMA: 0
    USE_OPENMP: 0
    USE_PYTORCH_QNNPACK: 0
    USE_XNNPACK: 0
