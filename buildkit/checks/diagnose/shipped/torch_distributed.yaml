# PyTorch's own rendezvous and collectives.
schema: 1
rules:
  - id: rendezvous-unset
    match:
      - "environment variable {RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT} expected, but not set"
      - "KeyError: '{LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR|OMPI_COMM_WORLD_*|SLURM_PROCID|PMI_RANK}'"
      - "{rank|world size} parameter missing"
    explanation: The program reads rank variables that this launcher does not set.
    fix: >-
      Start the program with torchrun, or use init_process_group("mpi"), which needs no variables.
      Or export RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT yourself; the launcher
      gives the rank in OMPI_COMM_WORLD_RANK, PMI_RANK or SLURM_PROCID.

  - id: port-in-use
    match:
      - any: ["{Address already in use|EADDRINUSE}"]
        needs_failure: true
      - any: ["server socket has failed to listen on any local network address"]
        recoverable: true
    explanation: Another process, often from an earlier or a neighbouring job, holds the port.
    fix: >-
      Choose another MASTER_PORT (derive it from the job id), stop any leftover ranks, and check
      that only one process has rank 0.

  - id: rendezvous-unreachable
    level: symptom
    match:
      - "client socket has {timed out|failed to connect to any network address}"
      - "Timed out {initializing process group|after <n> seconds waiting for clients}"
      - "{RendezvousConnectionError|RendezvousTimeoutError|Gloo connectFullMesh failed}"
      - "{DistStoreError|DistNetworkError|waitForInput: poll for socket|wait timeout after <n>ms|Socket Timeout}"
      - "RuntimeError: {Connection refused|connect() timed out|No route to host}"
    explanation: Not every rank reached rank 0 while the process group was being set up.
    fix: >-
      Set MASTER_ADDR to a name of the first node that the others can reach, check that WORLD_SIZE
      equals the number of ranks started, and name the right interface in GLOO_SOCKET_IFNAME and
      NCCL_SOCKET_IFNAME.

  - id: peer-lost
    level: symptom
    explains: [mpi-call-failed]
    match:
      - "{Connection closed by peer|Connection reset by peer|Connection closed by remote peer}"
      - "{ncclRemoteError|remote process exited or there was a network error}"
      - "{recv(<n>) failed: Connection reset|peer process has unexpectedly disconnected|failed to recv, got 0 bytes|Communication error with rank}"
      - "{RuntimeError|DistNetworkError}: Broken pipe"
    explanation: >-
      This rank lost its connection to another rank. That rank died, or the network failed.
    fix: >-
      Look for the first error in the other ranks' output, and for an out-of-memory kill in
      `sacct`. If there is none, rerun with NCCL_DEBUG=INFO and TORCH_DISTRIBUTED_DEBUG=DETAIL.

  - id: process-group-order
    match:
      - "{Default process group has not been initialized|trying to initialize the default process group twice}"
      - "{Default process group is not initialized|Need to initialize default process group|The given group does not exist|torch.distributed needs to be initialized}"
    explanation: >-
      The program uses torch.distributed before init_process_group, or calls that twice.
    fix: >-
      Call torch.distributed.init_process_group once on every rank, before any collective or
      DistributedDataParallel.

  - id: unused-parameters
    match:
      - "Expected to have finished reduction in the prior iteration"
    explanation: >-
      Some parameters got no gradient, so DistributedDataParallel's reduction never finished.
    fix: >-
      Pass find_unused_parameters=True, or make every output count towards the loss on every rank.

  - id: backend-lacks-device
    match:
      - "No backend type associated with device type"
    explanation: >-
      The process group has no backend for this tensor's device: NCCL takes no CPU tensors, and
      PyTorch 2.1.0 did not register MPI for CUDA.
    fix: >-
      Move the tensor to the device that the backend serves, or pass backend="cpu:gloo,cuda:nccl".
      With MPI, use a later PyTorch.

  - id: parameter-reused
    match:
      - "Expected to mark a variable ready only once"
    explanation: >-
      A parameter got two gradients in one step of DistributedDataParallel, as with reentrant
      checkpointing.
    fix: >-
      Pass use_reentrant=False to checkpoint, or static_graph=True, and leave find_unused_parameters
      off.

  - id: master-address-unknown
    explains: [offline-download]
    match:
      - any: ["network addresses of (*) cannot be retrieved", "host not found: Name or service not known"]
        needs_failure: true
        in_warnings: true
        with: ["{client socket has timed out|DistNetworkError|RendezvousConnectionError|host not found}"]
    explanation: The name in MASTER_ADDR or --rdzv-endpoint does not resolve on this node.
    fix: >-
      Use one host's name or address, such as `scontrol show hostnames | head -1`, and check it with
      `getent hosts NAME`.
