# Runs that stopped working without failing.
schema: 1
rules:
  - id: stale-extension-lock
    outcome: hung
    match:
      - any: ["as PyTorch extensions root"]
        waiting: true
      - "{file_baton.py\", line <n>{,|} in wait|wait ({|*/}file_baton.py}"
    explanation: >-
      Every rank waits for a lock file in the torch_extensions folder, which a killed build of an
      extension left behind. More time will not help.
    fix: >-
      When no job is compiling there, delete the `lock` files under ~/.cache/torch_extensions (or
      $TORCH_EXTENSIONS_DIR). Build extensions once before starting many ranks.

  - id: step-resources-held
    outcome: hung
    match:
      - any: ["step creation {temporarily|still} disabled"]
        waiting: true
      - "srun: error: Unable to create step for job *{nodes are busy|step creation temporarily disabled|ports are busy}"
    explanation: >-
      srun cannot start its step, because another step, often the shell that it runs in, holds the
      job's CPUs, memory or GPUs.
    fix: >-
      Pass --overlap to srun (for mpirun, export SLURM_OVERLAP=1), or get your shell from salloc
      instead of `srun --pty`. To run several steps at once, give each --exact and its own --mem and
      --gpus.

  - id: waiting-for-lock
    outcome: hung
    match:
      - any: ["{waiting|Blocking waiting|Still waiting} {for|on|to acquire} {|the |a |file |cache }lock", "{Attempting to acquire lock|Lock <n> not acquired on}"]
        waiting: true
      - any: ["{in acquire|in _acquire|acquire (}", "in {flock|__flock|fcntl|lockf} ("]
        regex: 'filelock|lockfile|fasteners|flock|fcntl|lockf|/_api\.py'
        with: &dump
          - "{Timeout (<n>:<n>:<n>)!|(most recent call first):<end>|py-spy dump|KeyboardInterrupt<end>|(gdb) {bt|where|thread apply}|gstack|pstack}"
          - "Thread * ({idle|active|active+gil})"
          - "Thread <n> (Thread 0x*"
        without: &crash ["{Segmentation fault|SIGSEGV|SIGABRT|SIGBUS|Fatal Python error|Exception raised from|Caught signal|Process received signal}"]
    explanation: >-
      The run waits for a file lock that another process holds or left behind, or that this file
      system does not support.
    fix: >-
      End the other process or delete its lock file. Put caches (HF_HOME, TRITON_CACHE_DIR) on a
      node-local disk, or on a file system mounted with flock.

  - id: rank-missing
    outcome: hung
    level: broad
    match:
      - any: ["Waiting in store based barrier to initialize process group"]
        waiting: true
        at_least: 2
      - any: ["{Initializing distributed|initializing ddp}: GLOBAL_RANK", "{distributed init (rank|Initializing TorchBackend in DeepSpeed|initializing process group|init_process_group|init_distributed] cdb=None}"]
        waiting: true
      - any: ["{in _store_based_barrier|_store_based_barrier (|in _create_c10d_store|_create_c10d_store (|in _env_rendezvous_handler|in next_rendezvous}"]
        with: *dump
        without: *crash
    explanation: >-
      The output stops while the process group is being set up. The ranks that started are waiting
      for others, or cannot reach them.
    fix: >-
      Start exactly WORLD_SIZE ranks (with Lightning, --ntasks-per-node must equal devices), give all
      the same MASTER_ADDR and MASTER_PORT, and look in each rank's output for an early exit.

  - id: collective-hang
    outcome: hung
    level: symptom
    explains: [hang]
    match:
      - "{Watchdog caught collective operation timeout|Timed out waiting <n>ms for|failed to pass monitoredBarrier|watchdog got stuck for}"
      - any: ["{Stalled ranks:|Missing ranks:|waiting for remainder of ranks}"]
        in_warnings: true
        needs_failure: true
      - any:
          - "in {barrier|all_reduce|all_gather*|broadcast*|reduce_scatter*|all_to_all*|recv|_verify_param_shape_across_processes}<end>"
          - "{barrier|all_reduce|all_gather*|broadcast*|reduce_scatter*|all_to_all*|recv} (*distributed_c10d.py"
          - "in {MPI|PMPI}_{Barrier|Allreduce|Bcast|Allgather*|Alltoall*|Reduce*|Wait*|Recv|Init*|Finalize|Comm_*} ("
          - "in {opal_progress|ompi_request_default_wait*|ucp_worker_progress|MPIDI_CH3I_Progress|MPIR_Wait*|ncclGroupEnd*|ncclCommInitRank*} ("
        with: *dump
        without: *crash
      - "The MPI backend failed in *: {|while waiting for rank <n>, }timed out after"
    explanation: >-
      A rank was waiting in a collective that another rank never joined. The other rank died, was
      much slower or called a different collective, or the network is stuck. More time rarely helps.
    fix: >-
      Look for an earlier error on another rank, and for a collective under an `if` or in a loop whose
      length differs between ranks. Compare the ranks' stacks (`py-spy dump --pid PID`), or rerun with
      TORCH_DISTRIBUTED_DEBUG=DETAIL. If the first NCCL call hangs, try NCCL_P2P_DISABLE=1 and check
      NCCL_SOCKET_IFNAME.

  - id: hang
    outcome: hung
    level: symptom
    match:
      - any: ["{waiting|retrying|trying again|will retry|not ready|no progress|stalled|watchdog}"]
        unless: ["{queued and waiting|waiting for resources|Waiting for unfinished jobs}"]
        waiting: true
        at_least: 3
      - any: ["waiting {for|on|to}"]
        waiting: true
        with: ["{DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT}"]
      - any: ["in {pthread_cond_wait*|__lll_lock_wait|pthread_mutex_lock|futex_wait} (", "Timeout (<n>:<n>:<n>)!"]
        with: *dump
        without: *crash
    explanation: The run stopped making progress at this line, so more wall time is unlikely to help.
    fix: >-
      Find what each rank waits for while it hangs: `py-spy dump --pid PID` or `gdb -p PID -batch -ex
      bt`. Run Python with -u, as buffered output can look like a hang.
