# The fabric between ranks: UCX, libfabric, verbs and shared memory.
schema: 1
rules:
  - id: locked-memory-limit
    explains: [no-network-provider]
    match:
      - any:
          - "{ibv_create_cq|ibv_create_qp|ibv_create_srq|ibv_reg_mr|ibv_exp_reg_mr|mlx5dv_devx_umem_reg|ibv_reg_mr_iova2|mlx5dv_create_cq|mlx5dv_devx_obj_create|fi_mr_reg*}*{Cannot allocate memory|errno=12}"
          - "{Please set max locked memory|max locked memory*too low|memlock limit*too low}"
          - "{failed to create|unable to create|cannot create} {cq|qp|ud qp|completion queue}*Cannot allocate memory"
          - "{allocate some locked memory|memlock limits are set too low}"
          - "{Cannot register vbuf region|cannot create cq}"
          - "RLIMIT_MEMLOCK {is|too}"
        in_warnings: true
        needs_failure: true
      - any: ["OFI*failed*Cannot allocate memory", "fi_{endpoint|enable|domain|cq_open|mr_reg*}*{Cannot allocate memory|ENOMEM|-12}"]
      - any: ["Error: Cannot allocate memory (12)"]
        with: ["failed an OFI Libfabric library call"]
      - "*hfi_userinit: mmap of * failed: Resource temporarily unavailable"
      - any: ["{locked memory|memlock|ulimit -l}"]
        regex: '(?i)too (low|small)|insufficient|increase|exceed|raise'
        in_warnings: true
        with: ["{Fatal error in|An error occurred in} {MPI|PMPI|internal}_*"]
        level: broad
      - any: ["{ibv|mlx5dv|rdma}_* failed*Cannot allocate memory"]
        in_warnings: true
        needs_failure: true
        level: broad
      - any:
          - "{max locked memory (ulimit -l)|memlock limit (ulimit -l)|failed to mlock|mlock failed|Unable to lock memory}"
          - "{error creating qp|error creating cq|Failed to register memory|Cannot register memory}*Cannot allocate memory"
          - "{OpenFabrics (openib) BTL failed to initialize while trying to|Memlock limit:}"
          - "DAPL ERR {reg_mr|create_cq} {failed|Cannot allocate memory}"
        in_warnings: true
        needs_failure: true
      - any: ["Unable to create {send|recv} {CQ|QP}*Cannot allocate memory"]
        recoverable: true
      - any:
          - "{ibv_alloc_pd|ibv_create_comp_channel|rdma_create_qp|rdma_create_ep|io_uring_queue_init}*{Cannot allocate memory|ENOMEM}"
          - "{vbuf pool allocation failed|Failed to allocate vbuf|failed to register global mr|Unable to register vbuf}"
        needs_failure: true
      - any: ["Call to ibv_{reg_mr*|create_cq} failed<end>"]
        needs_failure: true
        level: broad
    explanation: >-
      The network driver could not pin memory for its queues, because the locked memory (memlock)
      limit on the compute node is too low.
    fix: >-
      Check `ulimit -l` inside a job: it should be unlimited. Put `ulimit -l unlimited` in the job
      script and pass srun --propagate=NONE so that the login node's limit is not copied; if the
      hard limit is low, ask the administrators to raise it. In Docker, use --ulimit memlock=-1.

  - id: no-network-provider
    explains: [mpi-init-failed]
    follows_errors: true
    match:
      - any:
          - "OFI {addrinfo()|fi_getinfo()|getinfo()|fi_open domain|fi_fabric|fi_domain*|EP enable|endpoint open|get address vector map} {failed|failure}"
          - "fi_getinfo*{No data available|-61|failed}"
          - "{open_fabric|find_provider}*No data available"
          - "{no usable transports/devices|no active messages transport to}"
          - "{Failed to create UCP worker|ucp_ep_create(*) failed|ucp_init failed}"
          - "No components were able to be opened in the {pml|mtl|btl} framework"
          - "{PML ucx cannot be selected|At least one pair of MPI processes are unable to reach}"
          - "fabric is not available and fallback fabric is not enabled"
          - "{can't open hfi unit|was unable to open an endpoint}"
        unless: ["{disqualif*|Out of memory|failed: Out<end>|Endpoint timeout}"]
        recoverable: true
      # Healthy jobs print these too, and then fall back to another transport.
      - any:
          - "UCX*{network device|network devices|transport|transports} * not available"
          - "Open MPI failed an OFI Libfabric library call"
          - "{No IB device found|No active HCAs found|Failed to get IB devices list}"
        in_warnings: true
        with: &init-failed
          - "{Fatal error in|An error occurred in} {MPI|PMPI|internal}_Init*"
          - "It looks like MPI_INIT failed"
      - any:
          - "{PSM3 can't open nic unit|Unable to initialize verbs NIC|PSM2 was unable to open|No IB devices found|rdma_open_hca}"
          - "{No OFI provider|no suitable provider|No libfabric provider|Unable to find a libfabric provider}"
          - "OFI {fi_open|fi_endpoint|fi_enable|fi_av_insert|address vector open|resource bind|get address}* {failed|failure}"
          - "{no remote registered memory access transport|no auxiliary transport}"
          - "{ibv_open_device|ibv_create_ah|ibv_modify_qp|uct_iface_open|uct_md_open}(*) *failed"
          - "{Destination is unreachable|selected pml * but peer|failed to find an OFI provider}"
        needs_failure: true
      - any: ["Open MPI failed an OFI Libfabric library call", "mca_{pml|bml}_base_open() failed", "PML add procs failed"]
        needs_failure: true
        level: broad
      - any: ["{Failed|Unable} to {modify|create} {UD|RC} QP"]
        needs_failure: true
      - any:
          - "{No valid libfabric provider|OFI Provider name does not match|OFI has a different number of nics|does not have enough free bits in its tag|OFI MTL was not able to find endpoint}"
          - "{Initialization of {PSM|PSM2} library failed|Error obtaining unique transport key|at least one MPI process is unreachable|BTL is no longer available in Open MPI}"
          - "{Cannot open HCA|Failed to open HCA|No IB device is active|No active ports detected|Fail to init hca|ucp_worker_create failed}"
          - "no {am|rma|amo|wireup|keepalive|tag|remote allocated memory access} transport to"
        needs_failure: true
    explanation: >-
      MPI could not open a network transport. The UCX transport or libfabric provider that it chose
      is missing on this node, could not be opened, or does not reach the other nodes.
    fix: >-
      On a compute node, list what exists with `ucx_info -d` and `fi_info -l`. Then correct or unset
      UCX_TLS, UCX_NET_DEVICES, FI_PROVIDER, I_MPI_FABRICS and --mca pml or btl. To test without the
      fabric, set FI_PROVIDER=tcp or UCX_TLS=tcp,sm,self. If libfabric finds no provider, set
      FI_PROVIDER_PATH. In a container, bind the fabric's libraries in. To stop Open MPI using
      libfabric, pass --mca pml ucx --mca btl ^ofi --mca mtl ^ofi.

  - id: mpi-component-missing
    match:
      - any: ["A requested component was not found, or was unable to be opened"]
        recoverable: true
    explanation: Open MPI was told to use a component that this installation lacks or cannot load.
    fix: >-
      Compare `ompi_info` with the --mca options, OMPI_MCA_ variables and mca-params.conf. Remove
      the setting, or load an Open MPI built with that component (for example --with-ucx).

  - id: wrong-network-interface
    follows_errors: true
    explains: [no-network-provider]
    match:
      - any:
          - "Bootstrap : no socket interface found"
          - "NCCL WARN*socket*{Connect to|connect returned}*{No route to host|Network is unreachable|timed out}"
          - "connect() to * failed: {No route to host|Connection timed out|Network is unreachable}"
          - "Open MPI failed to TCP connect to a peer MPI process"
          - "Unable to find {address for:|interface for:}"
        in_warnings: true
        needs_failure: true
      - any:
          - "{gethostbyname failed|No network interfaces were found for out-of-band}"
          - "connect(fd=*) failed: {No route to host|Connection refused|Connection timed out|Network is unreachable}"
          - "{None of the TCP networks specified|An invalid value was given for btl_tcp_if_*}"
        in_warnings: true
        needs_failure: true
      - "A process or daemon was unable to complete a TCP connection"
      - any: ["unable to connect from * to", "check for firewalls"]
        needs_failure: true
      - any:
          - "{No sockets were able to be opened|The specified network is not parseable|invalid address for * selected oob|unable to get host address for}"
        needs_failure: true
      - any: ["received unexpected process identifier", "but it is from an IP address that is", "but cannot find a corresponding process"]
        recoverable: true
      - any: ["{socketStartConnect|socketPollConnect}: {Connect to|connect returned} *{timed out|exceeded error retry count}", "{No interface found in the same subnet as remote|Call to connect returned Connection timed out|socketStartConnect: exceeded timeouts}", "Gloo connectFullMesh failed*127.0.{0|1}.1", "{connect|remote=} [127.0.{0|1}.1]:<n>: Connection refused"]
        needs_failure: true
        in_warnings: true
      - any: ["{socketStartConnect|socketPollConnect}: *{No route to host|unreachable|Software caused connection abort}"]
        recoverable: true
    explanation: >-
      Ranks tried to connect over a network interface that does not exist or does not link the
      nodes, such as docker0. Or a firewall blocks the connection.
    fix: >-
      Pick the cluster's interface from `ip addr` and name it in NCCL_SOCKET_IFNAME,
      GLOO_SOCKET_IFNAME, UCX_NET_DEVICES or OMPI_MCA_btl_tcp_if_include. Check that each node's
      host name resolves (`getent hosts $(hostname)`). For the launcher, use --mca
      oob_tcp_if_include or Hydra's -iface, and have the firewall opened between nodes.

  - id: fabric-error
    level: symptom
    explains: [mpi-call-failed]
    match:
      - "{Transport retry count exceeded|IBV_WC_RETRY_EXC_ERR|RETRY EXCEEDED ERROR}"
      - "NET/IB*Got completion*{error|status}"
      - "OFI poll failed"
      - "{Got completion with error|NET/OFI Request completed with error|Endpoint timeout|UD endpoint * unhandled timeout}"
      - "{Remote access error|Local protection error|Remote operation error} on mlx*"
      - "{IBV_EVENT_QP_FATAL|IBV_EVENT_CQ_ERR|IBV_EVENT_DEVICE_FATAL|IBV_WC_RNR_RETRY_EXC_ERR|RNR retry count exceeded|Got FATAL event|Send desc error in msg to}"
      - "{OFI {tagged|rdma} * failed|OFI call {tsend*|trecv*|tinject*|rdma_*} failed|Work Request Flushed Error|Got async event : {port error|local catastrophic}}"
    explanation: >-
      The network could not deliver a message to another rank. Either that rank had died, or a link
      is faulty.
    fix: >-
      Rule out an earlier failure on the peer. Then check `ibstat` on both nodes, exclude them and
      tell the administrators. On RoCE, check NCCL_IB_GID_INDEX and NCCL_IB_HCA.

  - id: shared-memory-full
    explains: [no-network-provider, disk-space, bus-error]
    match:
      - "{Error while creating shared memory segment|failed to extend /dev/shm/*}"
      - "/dev/shm*No space left on device"
      - "{insufficient shared memory (shm)|out of shared memory}"
      - "unable to {write to file|allocate shared memory(shm) for file} </torch_*"
      - "Not enough memory to write total of * /dev/shm"
      - "{It appears as if there is not enough space for|Unable to allocate shared memory}"
      - "{shmget|posix_fallocate|shm_open}*{No space left on device|Cannot allocate memory}"
    explanation: /dev/shm is too small or full. Docker gives a container only 64 MB by default.
    fix: >-
      Enlarge it (--shm-size=16g or --ipc=host), remove your leftover files from /dev/shm, or use
      fewer DataLoader workers.

  - id: slingshot-vni
    match:
      - any:
          - "{Failed to find valid default rgroup and vni|cxip_gen_auth_key failed|VNI_NOT_FOUND|Error configuring interconnect}"
          - "OFI {fi_open domain|fi_domain*} failed*Function not implemented"
          - "Couldn't open a fabric access domain*Function not implemented"
        in_warnings: true
        needs_failure: true
    explanation: >-
      libfabric could not open the Slingshot network, because the launcher gave this job step no
      virtual network ID (VNI). By default, one-node steps and steps started by mpirun get none.
    fix: >-
      Launch with srun --network=single_node_vni (add job_vni for several steps; PALS: mpiexec
      --single-node-vni), or on two nodes. Check `fi_info -p cxi` in the step; FI_PROVIDER=tcp or
      shm avoids the fabric.

  - id: slingshot-resources
    level: broad
    match:
      - "{PTLTE_NOT_FOUND|LE resources not recovered|Cassini Event Queue overflow|FI_CXI_RX_MATCH_MODE=*is required}"
      - "OFI poll failed*{UNDELIVERABLE|ENTRY_NOT_FOUND}"
    explanation: >-
      The Slingshot NIC ran out of match entries or queue space, or a peer had already died.
    fix: >-
      Set FI_CXI_RX_MATCH_MODE=hybrid (or software), FI_CXI_DEFAULT_CQ_SIZE=131072 and
      FI_MR_CACHE_MONITOR=userfaultfd. Rule out an earlier failure on another rank.

  - id: tcp-backlog
    match:
      - "try to increase \"net.core.somaxconn\""
    explanation: UCX's TCP connections were dropped because the peer's listen queue is too short.
    fix: >-
      Use the fabric in place of TCP (UCX_TLS), or ask the administrators to raise net.core.somaxconn.

  - id: shared-memory-failed
    explains: [no-network-provider, bus-error]
    match:
      - "Error while attaching to shared memory segment"
      - any:
          - "{could not set up shared memory segment|Error opening remote shared memory object}"
          - "{A system call failed during {shared memory|sm BTL|vader shared memory BTL} initialization|unable to {attach to|remove} shared memory|unable to open shared memory object}"
        needs_failure: true
    explanation: >-
      A process could not use a shared memory segment. /dev/shm may be full, something deleted the
      segment, or the ranks do not share /dev/shm.
    fix: >-
      Check `df /dev/shm` and `ulimit -n`. Give containers --ipc=host, and ask the administrators
      whether systemd's RemoveIPC is on.

  - id: transport-failed
    level: broad
    match:
      - any:
          - "{OFI MTL is aborting the MPI job|Error returned from fi_cq_read*|OFI BTL is aborting|fi_{tsend*|trecv*|tinject*|cq_read*|writemsg|readmsg} failed}"
          - "{MTL|mtl} {PSM|PSM2|psm2}*{error|failed}"
        needs_failure: true
    explanation: Open MPI's libfabric (OFI) or PSM transport failed during the run.
    fix: >-
      Rule out an earlier error on another rank. Then use another transport (--mca pml ucx, or --mca
      mtl ^ofi,psm2 --mca btl ^ofi) or provider (FI_PROVIDER).
