# Facts: https://docs.lumi-supercomputer.eu/ and LUMI's notes on its update of January 2026, since
# which it advises against stacks older than 25.03. LUMI discourages large Python installations on
# its shared file systems. This manifest has not been run on LUMI.
schema: 1
description: CSC LUMI-G, MI250X, Cray MPICH
hosts: ["*.lumi.csc.fi", "uan0[0-9]"]
# Home allows too few files for a source tree. The project is of the form project_465000000.
workspace: /scratch/${SBATCH_ACCOUNT}/${USER}/buildkit
releases: /project/${SBATCH_ACCOUNT}/${USER}/buildkit
modules: [LUMI/25.03, partition/G, PrgEnv-gnu, rocm/6.3.4, craype-accel-amd-gfx90a, cray-python]
python: python3
source:
  git: https://github.com/OSU-Nowlab/pytorch
  ref: hidl-2.0
  ref_fallbacks: [HiDL-2.0-torch2.7.1]
compilers: {c: gcc-14, cxx: g++-14}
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
  account: ${SBATCH_ACCOUNT}
  options: [--gpus-per-node=8]
  compile: {partition: standard-g, time: "8:00:00"}
  prove: {partition: dev-g, time: "0:20:00"}
  run: {partition: standard-g}   # LUMI forbids production runs in dev-g
