# Facts: those of the site polaris, and users' public scripts from after the update of
# 19 August 2026 for the modules. This manifest has not been run on Polaris.
schema: 1
description: ALCF Polaris, A100, Cray MPICH, Ohio State's HPC-AI 2.0 (PyTorch 2.14.1)
extends: polaris
modules:
  - swap PrgEnv-nvidia PrgEnv-gnu
  - gcc-native/14
  - cray-mpich/9.1.0            # its GPU transport library needs CUDA 13
  - use /soft/modulefiles
  - cuda                        # the next module loads only after this one
  - craype-accel-nvidia80
  - unload cuda
  - cudatoolkit-standalone/13.0.1
  - cray-python
  - unload darshan              # it is linked with a Cray MPICH that was removed
source: {ref: hpc_ai_v2.0}
