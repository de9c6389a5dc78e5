# Facts: https://docs.nersc.gov/ for the hardware, and WarpX's Perlmutter profile
# (https://github.com/BLAST-WarpX/warpx) and users' reports of autumn 2026 for the modules.
# This manifest has not been run on Perlmutter.
schema: 1
description: NERSC Perlmutter, A100, Cray MPICH
hosts: ["*.perlmutter.nersc.gov"]
workspace: ${SCRATCH}/buildkit
releases: ${HOME}/buildkit      # $SCRATCH is purged
modules:
  - gpu
  - PrgEnv-gnu
  - gcc-native/13.2
  - cray-mpich/9.0.1            # the GPU transport library of the default, 9.1.0, needs CUDA 13
  - cudatoolkit/12.9
  - craype-accel-nvidia80
  - cray-python
python: python3
source:
  git: https://github.com/OSU-Nowlab/pytorch
  ref: hidl-2.0
  ref_fallbacks: [HiDL-2.0-torch2.7.1]
compilers: {c: gcc, cxx: g++}
mpi: {flavor: cray}
gpu: {vendor: cuda, archs: ["8.0"], per_node: 4}
build:
  env: {USE_XNNPACK: 0, USE_CUFILE: 0}
launch:
  launcher: srun
  args: [--gpus-per-node=4, --gpu-bind=none]
  env: {MPICH_GPU_SUPPORT_ENABLED: 1}
scheduler:
  kind: slurm
  qos: regular
  options: [--constraint=gpu, --gpus-per-node=4]
  compile: {time: "6:00:00"}
  prove: {time: "0:20:00"}
  run: {qos: regular}           # the QOS chooses the partition here
