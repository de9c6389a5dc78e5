# Facts: the Frontier guide of https://github.com/OSU-Nowlab/osu-hpc-ai as of December 2026, and
# https://docs.olcf.ornl.gov/ for the proxy. This manifest has not been run on Frontier.
schema: 1
description: OLCF Frontier, MI250X, MVAPICH-Plus, Ohio State's HPC-AI 2.0 (PyTorch 2.14.1)
extends: frontier
modules:
  - PrgEnv-gnu/8.6.0
  - gcc-native/13.2
  - rocm/7.13.0
  - craype-accel-amd-gfx90a
  - cray-python
  - unload cray-mpich
source: {ref: hpc_ai_v2.0}
mpi:
  obtain: >-
    Get MVAPICH-Plus 5.1 for ROCm 7.13 and OFI (Slingshot), with mpirun, from
    https://mvapich.cse.ohio-state.edu/downloads/ and export MPI_HOME as its prefix.
build:
  env:
    _GLIBCXX_USE_CXX11_ABI: 1
    # AOTriton has no archive for ROCm 7.13, so the compile clones and builds it. A compute node
    # reaches the network only through OLCF's proxy.
    http_proxy: http://proxy.ccs.ornl.gov:3128/
    https_proxy: http://proxy.ccs.ornl.gov:3128/
    no_proxy: localhost,127.0.0.0/8,*.ccs.ornl.gov
launch:
  launcher: mpirun
  args: []
  env:
    # mpirun starts one proxy on each node with srun, which must get all of its cores and GPUs.
    HYDRA_LAUNCHER_EXTRA_ARGS: -c 56 --gpus-per-node=8 --gpu-bind=none
    MPIR_CVAR_PMI_VERSION:      # for srun only
    MPICH_GPU_SUPPORT_ENABLED: 1
    MPIR_CVAR_ALLREDUCE_GPU_RING_THRESHOLD: 67108864
    MPIR_CVAR_ALLREDUCE_PIPELINE_2LVL_GPU_THRESHOLD: 8388608
    MPIR_CVAR_ALLREDUCE_PIPELINE_2LVL_GPU_NUM_CHUNKS: 1
    MPIR_CVAR_FORCE_GPU_QUERY_ATTR: 1
    MPIR_CVAR_ALLGATHER_COMPOSITION: 1
    MVP_ENABLE_GPU_PTRCACHE: 0
    HSA_XNACK: 1
    HSA_FORCE_FINE_GRAIN_PCIE: 1
    FI_MR_CACHE_MONITOR: kdreg2
    FI_CXI_DISABLE_HOST_REGISTER: 1
    FI_CXI_DEFAULT_CQ_SIZE: 131072
    FI_CXI_DEFAULT_TX_SIZE: 2048
    FI_CXI_RDZV_PROTO: alt_read
    FI_CXI_RDZV_EAGER_SIZE: 0
    FI_CXI_RDZV_THRESHOLD: 0
    FI_CXI_RDZV_GET_MIN: 0
    FI_CXI_RX_MATCH_MODE: hybrid
scheduler:
  options: [--gpus-per-node=8, --network=disable_rdzv_get]   # alt_read needs the second
