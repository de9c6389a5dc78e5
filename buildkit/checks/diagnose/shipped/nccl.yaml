# NCCL and RCCL.
schema: 1
rules:
  - id: nccl-not-found
    match:
      - any: ["Could NOT find {NCCL|RCCL}"]
        regex: '^(?!.*-- Could)'
      - any: ["Could NOT find {NCCL|RCCL}"]
        level: silent
        with: ["USE_SYSTEM_NCCL{=| : }{1|ON}"]
        without: ["Found {NCCL|RCCL}"]
      - "{nccl|rccl}.h{: No such file|' file not found}"
      - "{cannot find|unable to find library} -l{nccl|nccl_static|rccl}"
      - "{libnccl|librccl}.so*: cannot open shared object file"
      - 'package configuration file provided by "rccl"'
      - "{libnccl|librccl}.so* => not found"
      - "Could not find {NCCL|RCCL} {library|header|include}"
      - any: ["{libnccl|librccl}.so*, needed by *not found"]
        in_warnings: true
        needs_failure: true
      - any: ["NCCL_{LIBRARIES|INCLUDE_DIRS|LIBRARY|INCLUDE_DIR}{| (ADVANCED)}<end>"]
        with: ["set to NOTFOUND"]
      - 'By not providing "Find{rccl|NCCL}.cmake"'
      - "{cannot open source file \"nccl.h\"|NCCL library not found|Unable to find NCCL}"
      - "{libnccl|librccl}*.{so|a}*missing and no known rule"
    explanation: NCCL (RCCL on ROCm) is needed, and its header or library was not found.
    fix: >-
      Load the NCCL module, in the job as well as for the build, and set NCCL_ROOT, or
      NCCL_INCLUDE_DIR and NCCL_LIB_DIR; at run time its lib directory must be in LD_LIBRARY_PATH.
      Or build the bundled copy with USE_SYSTEM_NCCL=0. RCCL is found under ROCM_PATH.

  - id: nccl-version-mismatch
    match:
      - "undefined symbol: {nccl*|pnccl*}"
      - any: ["undefined reference to *nccl*"]
        without: ["libnccl.so*, needed by *not found"]
        regex: 'undefined reference to .nccl'
      - any: ["nccl*{'|\"} {was not declared|has not been declared|does not name a type|is undefined|has no member}"]
        regex: '''nccl[A-Z]|"nccl[A-Z]|[''"]NCCL_'
      - "error: {use of undeclared identifier|unknown type name} 'nccl*"
      - "{NCCL header version and library version do not match|Mismatched NCCL version detected}"
      - "{requires|need|needs} NCCL {version |}{>=|<n>.<n>}"
      - any: ["NCCL version mismatch"]
        in_warnings: true
        needs_failure: true
      - "{libnccl|librccl}.so*: {undefined symbol|version * not found}"
      - 'error: identifier "{nccl*|NCCL_*}" is undefined'
      - "{NCCL|RCCL} version * {is too old|is not supported|or later is required|does not match}"
      - "{NCCL|RCCL} version must be * or later"
      - "no member named * in 'nccl*"
      - "{only supported|is only available|not supported} {for|in|with} NCCL {lib |}version"
      - any:
          - "{NCCL|RCCL} * {or later|or newer|or higher} is required"
        needs_failure: true
    explanation: >-
      The NCCL found is not the one that this PyTorch expects: usually an older NCCL, from another
      module, conda or a pip package, comes first.
    fix: >-
      See which libnccl `ldd torch/lib/libtorch_cuda.so` finds, remove that copy from
      LD_LIBRARY_PATH, and load the same NCCL version as at build time. When building, point
      NCCL_INCLUDE_DIR and NCCL_LIB_DIR at one recent NCCL, or set USE_SYSTEM_NCCL=0.

  - id: nccl-duplicate-gpu
    match:
      - any: ["Duplicate GPU detected", "Multiple Ranks are using the same GPU"]
        in_warnings: true
    explanation: Two ranks use the same GPU, which NCCL and RCCL do not allow.
    fix: >-
      Call torch.cuda.set_device(local_rank) before the first collective, start no more ranks on a
      node than it has GPUs, and check CUDA_VISIBLE_DEVICES on each rank.

  - id: nccl-failed
    level: symptom
    match:
      - "NCCL error*{unhandled system error|unhandled cuda error|internal error|invalid usage}"
      - "{ncclSystemError|ncclUnhandledCudaError|ncclInternalError|ncclInvalidUsage}:"
      - "{NCCL error in: *, {invalid argument|unhandled error}|ncclInvalidArgument:|NCCL communicator was aborted|NCCL Error <n>:}"
      - "{Test NCCL failure|NCCL failure *:<n> '*'|NCCL error in: *:<n>,|NCCL WARN Cuda failure|NCCL WARN HIP failure}"
    explanation: NCCL failed. It gives the reason only with more logging.
    fix: >-
      Rerun with NCCL_DEBUG=INFO and read the first NCCL WARN. The usual causes are the wrong
      NCCL_SOCKET_IFNAME, a small /dev/shm, a low `ulimit -l` and a full GPU.

  - id: nccl-network
    match:
      - any:
          - "{Failed to initialize any NET plugin|Error: network * not found}"
          - "NCCL WARN Call to {ibv_modify_qp|ibv_open_device} failed"
        in_warnings: true
        needs_failure: true
      - any:
          - "NCCL WARN{| NET/IB :} {Call to ibv_{create_qp|query_gid|alloc_pd} failed|Unable to open device}"
        needs_failure: true
      - any: ["Call to ibv_{modify_qp|open_device|create_qp} failed", "{NET/IB : Remote * device is incompatible with the local|Could not find NET with id|NET/OFI Unable to find a protocol that worked}"]
        needs_failure: true
        unless: ["Cannot allocate memory"]
    explanation: >-
      NCCL could not start the network that it was told to use: the plugin is missing, or the
      device, GID or provider is wrong.
    fix: >-
      Put the network plugin (aws-ofi-nccl or aws-ofi-rccl) on LD_LIBRARY_PATH, or unset NCCL_NET.
      Check NCCL_IB_HCA, NCCL_IB_GID_INDEX and FI_PROVIDER. NCCL_IB_DISABLE=1 with NCCL_NET=Socket
      shows whether the fabric is at fault.

  - id: nccl-nvls
    match:
      - any: ["{Failed to bind NVLink SHARP (NVLS) Multicast memory|nvls.cc:<n> NCCL WARN Cuda failure}"]
        needs_failure: true
    explanation: >-
      NCCL could not set up NVLink SHARP, usually because the node's fabric manager or NVSwitch is in
      a bad state.
    fix: Export NCCL_NVLS_ENABLE=0, and ask the administrators to restart the fabric manager.

  - id: nccl-topology
    match:
      - any: ["{Could not find real path of /sys/class/pci_bus|Attribute busid of node nic not found|XML Import Channel : dev <n> not found|Failed to open XML topology file|XML : too many nodes|Too many XML nodes}"]
        needs_failure: true
    explanation: >-
      NCCL cannot read this node's topology from /sys, or from the file in NCCL_TOPO_FILE or
      NCCL_GRAPH_FILE.
    fix: >-
      Unset those variables (also in /etc/nccl.conf), mount /sys in the container, or use a newer
      NCCL.
