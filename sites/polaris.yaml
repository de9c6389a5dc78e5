# Facts: https://docs.alcf.anl.gov/polaris/ as of August 2026. Compute nodes reach the network
# only through ALCF's proxy, so run `fetch` on a login node.
# Since 19 August 2026 the default Cray MPICH needs CUDA 13, which this ref does not support. If
# the older cray-mpich below is gone, as one user reports, use the site polaris-hpc-ai.
# This manifest has not been run on Polaris.
schema: 1
description: ALCF Polaris, A100, Cray MPICH, PBS
hosts: ["polaris-login-*", "*.polaris.alcf.anl.gov"]
# Home is small: set `workspace` to a folder of your project on /eagle.
workspace: ${HOME}/buildkit
modules:
  - swap PrgEnv-nvidia PrgEnv-gnu
  - cray-mpich/9.0.1
  - use /soft/modulefiles
  - cudatoolkit-standalone/12.9.1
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
  launcher: mpiexec
  env:
    MPICH_GPU_SUPPORT_ENABLED: 1
    TMPDIR: /tmp                # PBS's own is too long for a socket: "AF_UNIX path too long"
scheduler:
  kind: pbs
  options: [-l, "filesystems=home:eagle"]
  compile_jobs: 1               # capacity takes two jobs a user
  compile:
    partition: capacity
    time: "8:00:00"
    options: [-l, "select=1:ncpus=64", -l, "filesystems=home:eagle"]
  prove: {partition: preemptable, time: "0:20:00"}   # debug queues one job a user; there are two
  run: {partition: capacity}    # up to 4 nodes; for 10 or more: --partition prod
