# Facts: https://docs.olcf.ornl.gov/systems/frontier_user_guide.html as of July 2026, which pairs
# CPE 25.09 with ROCm 6.4.2, and Ohio State's HiDL PyTorch DDP guide for the build settings.
# This manifest has not been run on Frontier.
schema: 1
description: OLCF Frontier, MI250X, the site's Cray MPICH
# Project space is faster and larger: set `workspace` to a folder in /lustre/orion/PROJECT/scratch.
workspace: ${HOME}/buildkit
modules:
  - PrgEnv-gnu/8.6.0
  - cpe/25.09
  - gcc-native/13.2
  - rocm/6.4.2
  - craype-accel-amd-gfx90a
  - cray-python
python: python3
source:
  git: https://github.com/OSU-Nowlab/pytorch
  ref: hidl-2.0
  ref_fallbacks: [HiDL-2.0-torch2.7.1]
compilers:
  c: /opt/cray/pe/gcc-native/13/bin/gcc
  cxx: /opt/cray/pe/gcc-native/13/bin/g++
mpi: {flavor: cray}
gpu: {vendor: rocm, archs: [gfx90a], per_node: 8}
build:
  env: {USE_XNNPACK: 0}
launch:
  launcher: srun
  args: [--gpus-per-node=8]
  env: {MPICH_GPU_SUPPORT_ENABLED: 1}
scheduler:
  kind: slurm
  partition: batch
  compile: {partition: extended, time: "8:00:00"}   # batch allows small jobs only 2 hours
  prove: {time: "0:20:00"}   # the debug QOS takes one job a user, and no chain
  run: {partition: batch}   # for more than 2 hours on up to 64 nodes: --partition extended
