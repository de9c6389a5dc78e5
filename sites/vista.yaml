# Facts: Ohio State's HiDL PyTorch DDP guide (build and launch settings), and
# https://docs.tacc.utexas.edu/hpc/vista/ as of August 2026. The modules' names are those in
# users' public job scripts. This manifest has not been run on Vista.
schema: 1
description: TACC Vista, GH200, MVAPICH-Plus
hosts: ["*.vista.tacc.utexas.edu"]
workspace: ${SCRATCH}/buildkit
releases: ${WORK}/buildkit      # $SCRATCH is purged after 10 days
modules:
  - gcc/13.2.0
  - cuda/12.5                   # from NVIDIA's HPC SDK
  - nvidia_math                 # the SDK keeps cuBLAS and cuSPARSE apart from the toolkit
  - nccl/12.4                   # named after its CUDA, not after NCCL's own version
  - python3/3.11.8
python: python3
source:
  git: https://github.com/OSU-Nowlab/pytorch
  ref: hidl-2.0
  ref_fallbacks: [HiDL-2.0-torch2.7.1]
compilers: {c: gcc, cxx: g++}
mpi:
  home: ${MPI_HOME}
  obtain: >-
    Get the MVAPICH-Plus build for aarch64, CUDA 12, GCC and UCX, with mpirun, from
    https://mvapich.cse.ohio-state.edu/downloads/ and export MPI_HOME as its prefix.
gpu: {vendor: cuda, archs: ["9.0"], per_node: 1}
nccl: {home: "${TACC_NCCL_DIR}"}
build:
  env: {USE_XNNPACK: 0, USE_CUFILE: 0, _GLIBCXX_USE_CXX11_ABI: 1}
launch:
  launcher: mpirun
  env:
    MVP_ENABLE_GPU_PTRCACHE: 0
    MPICH_ENABLE_GPU_PTRCACHE: 0
    MPIR_CVAR_ENABLE_GPU_PTRCACHE: 0
    MPIR_CVAR_ENABLE_GDRCOPY: 0
    UCX_TLS: ^dc
    UCX_IB_PCI_RELAXED_ORDERING: "on"
    MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM: osu_gpu_direct
    MPIR_CVAR_ALLREDUCE_THROTTLE: 4
    MPIR_CVAR_ALLREDUCE_COMPOSITION: 2
    MPIR_CVAR_ALLREDUCE_IPC_MSG_SIZE_THRESHOLD: 65536
scheduler:                      # Vista rejects --gres and --gpus-per-task
  kind: slurm
  partition: gh
  compile: {partition: gg, time: "6:00:00"}
  prove: {partition: gh-dev, time: "0:20:00"}
  run: {partition: gh}
