# Processes that died on a signal.
schema: 1
rules:
  - id: illegal-instruction
    match:
      - any: ["{Illegal instruction|SIGILL}"]
        unless: ["{CUDA error|HIP error}"]
      - "{CPU ISA level is lower than required|CPU does not support x86-64-v<n>|Please verify that both the operating system and the processor support}"
    explanation: The code was compiled for a newer CPU than this node has.
    fix: >-
      Rebuild without -march=native (USE_NATIVE_ARCH=0; on a Cray, load the right craype CPU
      module), or build on the oldest kind of node that will run it.

  - id: crashed
    level: symptom
    explains: [mpi-call-failed]
    match:
      - "{Segmentation fault|Caught signal 11|died from signal 11|SIGSEGV}"
      - "{double free or corruption|free(): invalid pointer|corrupted size vs. prev_size}"
      - "{exitcode: -11|exit code -11|return code = -11|exit code 139|EXIT CODE: 139|EXIT CODE: 11}"
      - "{stack smashing detected|malloc(): corrupted|munmap_chunk(): invalid pointer|malloc(): invalid}"
      - "{<signal handler called>|terminated with signal 11|exited on signal 11|killed by signal 11|Segmentation violation}"
    explanation: A process crashed, usually on a bad memory access. The log does not show why.
    fix: >-
      Rerun with PYTHONFAULTHANDLER=1 to see where it crashes. If that is a collective on GPU
      tensors, try CPU tensors. If those work, the MPI is not GPU-aware (CUDA-aware or ROCm-aware),
      or needs MPICH_GPU_SUPPORT_ENABLED=1 or MV2_USE_CUDA=1. If it crashes at start-up, look for
      mixed library versions with `ldd`.

  - id: bus-error
    level: symptom
    explains: [mpi-call-failed]
    match:
      - "{Bus error|SIGBUS}"
      - "{exitcode: -7|exit code -7|return code = -7}"
      - "{EXIT CODE: 135|exit code 135}"
    explanation: >-
      A process died of a bus error. This often means that /dev/shm or a disk is full, or that a
      library was overwritten while in use.
    fix: Check `df /dev/shm` and your quota, and do not reinstall into an environment that jobs use.
