# Facts: https://hpcc.umd.edu/home/clusters/zaratan/ for the hardware, and users' public job
# scripts for the rest. It is not confirmed that the site's Open MPI
# takes GPU buffers: `doctor` in a GPU job tells. This manifest has not been run on Zaratan.
schema: 1
description: UMD Zaratan, A100 and H100, Open MPI
hosts: ["*.zaratan.umd.edu"]
workspace: ${HOME}/scratch/buildkit
modules:
  - gcc/11.3.0
  - cuda/gcc/11.3.0/zen2/12.3.0
  - openmpi/gcc/11.3.0/zen2/4.1.5
  - python/3.10.10
python: python3
source:
  git: https://github.com/OSU-Nowlab/pytorch
  ref: hidl-2.0
  ref_fallbacks: [HiDL-2.0-torch2.7.1]
compilers: {c: gcc, cxx: g++}
mpi: {flavor: openmpi}
gpu: {vendor: cuda, archs: ["8.0", "9.0"], per_node: 4}
build:
  env: {USE_XNNPACK: 0, USE_CUFILE: 0}
launch: {launcher: mpirun}
scheduler:
  kind: slurm
  compile: {time: "8:00:00"}
  # For the H100s: partition gpu-h100, with --gpus=h100:2.
  prove: {partition: gpu, time: "0:20:00", options: ["--gres=gpu:a100:1"]}
  run: {partition: gpu, options: ["--gres=gpu:a100:1"]}   # the number grows to one for each rank
