# Facts: the PyTorch DDP guide of https://github.com/OSU-Nowlab/osu-hpc-ai as of December 2026 for
# the ref and the tuning, and users' public job scripts for the modules.
# This manifest has not been run on Vista.
schema: 1
description: TACC Vista, GH200, MVAPICH-Plus, Ohio State's HPC-AI 2.0 (PyTorch 2.14.1)
extends: vista
modules: [gcc/14.2.0, cuda/12.8, python3/3.11.8]   # PyTorch 2.14 needs CUDA 12.6 or later
source: {ref: hpc_ai_v2.0}
nccl:                           # PyTorch 2.14 needs NCCL 2.23, so it compiles the one that it pins
launch:
  env: {MPIR_CVAR_ENABLE_GPU: 1}
