# Giving MPI GPU memory.
schema: 1
rules:
  - id: cuda-aware-not-detected
    match:
      - "CUDA tensor detected and the MPI used doesn't have"
      - "doesn't have {CUDA|ROCm|GPU|HIP}-aware MPI support"
      - "{MPI used doesn't have|MPI used does not have} {CUDA|ROCm|GPU}"
    explanation: >-
      PyTorch refused a GPU tensor, because it did not detect a GPU-aware MPI. Stock PyTorch
      recognises only CUDA-aware Open MPI (through MPIX_Query_cuda_support), so it also refuses a
      GPU-aware MVAPICH, MPICH, Cray MPICH or ROCm-aware Open MPI.
    fix: >-
      With Open MPI, run `ompi_info --parsable --all | grep mpi_built_with_cuda_support`. If that is
      false, rebuild against an Open MPI configured --with-cuda; conda's needs
      OMPI_MCA_opal_cuda_support=true. With another MPI, build with buildkit's backend or from a
      patched tree, such as the HiDL branch with USE_CUDA_MPI=1.

  - id: mpi-not-gpu-aware
    match:
      - any: ["invalid permissions for mapped object"]
        with: &gpu-in-use ["{cuda|gpu|hip|rocm|cupy|nvcc|osu_* D D|uct_cuda_*|Send Buffer on DEVICE|device buffer|device pointer}", "at address{:|} 0x7*00{)|<end>}"]
        without: ["{MPI_Init|PMPI_Init|MPI_Init_thread|PMPI_Init_thread|PMPI_Finalize}{()|+0x*}"]
      - any: ["Caught signal 11", "Signal: Segmentation fault"]
        with: ["{Signal code: Invalid permissions|SEGV_ACCERR}"]
        and_with: *gpu-in-use
        without: ["{address not mapped|MPI_Finalize|PMPI_Init*}"]
      - any: &segfault
          - "{Caught signal 11|Segmentation fault|died from signal 11|SIGSEGV|KILLED BY SIGNAL: 11}"
        with:
          - "MPICH_GPU_SUPPORT_ENABLED{=0| = 0|: unbound| is not set}"
          - "{MV2_USE_CUDA|MV2_USE_ROCM|MVP_ENABLE_GPU|MPIR_CVAR_ENABLE_GPU|I_MPI_OFFLOAD}=0"
          - "mpi_built_with_cuda_support:value:false"
          - "opal_cuda_support{=| = | }{0|false}"
          - "{--without-cuda|--without-rocm|--disable-cuda|unset MPICH_GPU_SUPPORT_ENABLED}"
          - "{MPIX_Query_cuda_support|MPIX_Query_rocm_support|CUDA-aware|GPU-aware}{|()}{: |=| = }{0|no|false}"
      - any: *segfault
        level: broad
        with:
          - "{ucp_dt_pack|ucp_dt_contig_pack|ucp_memcpy_pack*|ucp_tag_*|uct_mm_ep_am_*}"
          - "{opal_convertor_pack|opal_convertor_unpack|non_overlap_copy_content_same_ddt}"
          - "{mca_btl_vader_*|mca_btl_sm_*|mca_btl_self_*|mca_pml_ob1_send*|ompi_op_avx_*|ompi_op_base_*}"
          - "{MPIR_Localcopy|MPIR_Typerep_*|MPIR_SUM|MPIDI_POSIX_*|MPIDI_CH3I_*|MPIDI_CH3_*|MPIDI_CRAY_Common_*}"
          - "{mxm_proto_*|psm2_mq_*|ips_proto_*|ofi_copy_*|smr_copy_*|ompi_datatype_sndrcv|ucp_rndv_*}"
          - "{MPIDI_SHM_*|MPID_nem_*|MPIR_Segment_*|MPIR_Reduce_local|MPIC_Sendrecv|yaksa_*|PAMI::*}"
          - "{_cray_mpi_memcpy*|__I_MPI___intel_*|mv2_smp_*}"
        and_with: *gpu-in-use
        without: ["{address not mapped|MPI_Init|PMPI_Init|PMPI_Init_thread|PMPI_Finalize}"]
      - "process_vm_{readv|writev}*Bad address"
      - "Read -1, expected <n>, errno = 14"
      - "{ibv_reg_mr|ibv_reg_dmabuf_mr}*failed: Bad address"
      - "failed to register address * (cuda) * Input/output error"
      - "{writev error|readv error|readv failed}*Bad address"
      - "{send|sendv|recv}(*) failed: Bad address"
      - "cannot find remote protocol for*{cuda|rocm}"
      - "{cuda|rocm} memory * {is not supported|not supported by}"
      - any: ["UCX*transport*{cuda|cuda_copy|cuda_ipc|rocm|rocm_copy|rocm_ipc}*not available"]
        in_warnings: true
        with: ["{Segmentation fault|Caught signal 11}"]
      - "{GPU CUDA|GPU ROCm|CUDA|ROCm} support is not configured"
      - any: ["{MPI|MPI library|MPI implementation|UCX} {is not|was not|not} {CUDA|GPU|ROCm}{-| }aware", "{MPI|UCX} {was|is} not {built|compiled|configured} with {CUDA|ROCm|GPU} support"]
        in_warnings: true
        needs_failure: true
      - "memory type {cuda|rocm} is not supported"
      - "{cma_ep.c|cma_ep_tx}*{Bad address|returned -1}"
      - "{CMA|cma} {read|write} * Bad address"
      - "failed to register *memory type {cuda|rocm}"
      - "{no copy across memory types transport|no memtype endpoint|Unsupported memory type}"
      - "{MPIDI_CRAY_GPU*|GPU_SUPPORT_ENABLED} is not {set|enabled}"
      - "{without|does not have|has no} {CUDA|ROCm|GPU}-aware support"
      - any: ["{CUDA|GPU|ROCm} {support|awareness} {is disabled|is not enabled|was not enabled}", "FI_HMEM * not supported"]
        in_warnings: true
        with: ["{Segmentation fault|Caught signal 11|Bad address}"]
      - any: ["Assertion failed in file *cray_common_memops.c", "OFI * failed*Bad address", "{ibv_reg_mr|fi_mr_reg*} * Bad address"]
        level: broad
      - "requested CUDA support with the --mca"
      - "cannot copy memory between {cuda|rocm|host and cuda|host and rocm}"
      - "no protocols found for*{cuda|rocm}"
      - "{failed to register buffer with mem type domain|failed to register address * mem_type bit 0x2}"
    explanation: >-
      MPI or its transport treated a GPU pointer as host memory: it was built without GPU support,
      or that support is switched off.
    fix: >-
      Use a GPU-aware (CUDA-aware or ROCm-aware) MPI and UCX, built --with-cuda or --with-rocm;
      `ucx_info -d` must list cuda_copy or rocm_copy, and UCX_TLS must not exclude them. Switch it
      on: MPICH_GPU_SUPPORT_ENABLED=1 (Cray), MV2_USE_CUDA=1 or MV2_USE_ROCM=1 (MVAPICH2),
      MVP_ENABLE_GPU=1 (MVAPICH), MPIR_CVAR_ENABLE_GPU=1 (MPICH), I_MPI_OFFLOAD=1 (Intel MPI),
      OMPI_MCA_opal_cuda_support=true (Open MPI), or --smpiargs=-gpu (jsrun). Until then, copy
      tensors to the CPU around each call. Call torch.cuda.set_device(local_rank) before the first
      collective.

  - id: cray-gtl-not-linked
    explains: [gpu-runtime-not-on-path, cuda-version-mismatch, rocm-version-mismatch]
    match:
      - "GTL library is not linked"
      - "libmpi_gtl_*: cannot open shared object file"
      - "{cannot find|unable to find library} -lmpi_gtl_*"
      - "libmpi_gtl_*: undefined {symbol|reference}"
      - "GTL library * {not found|not loaded|version mismatch}"
      - any: ["needed by *libmpi_gtl_*not found"]
        in_warnings: true
        needs_failure: true
      - any: ["{libamdhip64|libcudart|libhsa-runtime64}.so*: cannot open shared object file"]
        with: ["libmpi_gtl_*"]
      - "{GPU_SUPPORT_ENABLED is requested|libmpi_gtl_* => not found}"
      - "undefined {symbol: |reference to *}{mpix_gtl_*|MPIX_GTL_*|gtlt_*}"
      - "libmpi_gtl_*{version * not found|cannot be preloaded}"
      - any: ["{libamdhip64|libcudart|libcuda|libhsa-runtime64}.so* => not found"]
        with: ["libmpi_gtl_*"]
    explanation: >-
      Cray MPICH reaches GPU memory through its GTL library, which is not linked into this
      program, or was built for another CUDA or ROCm than the one loaded.
    fix: >-
      Load the craype-accel module for the GPU (craype-accel-nvidia80, craype-accel-amd-gfx90a) or
      set CRAY_ACCEL_TARGET, and relink with -lmpi_gtl_cuda or -lmpi_gtl_hsa; or put that library
      from $CRAY_MPICH_ROOTDIR/gtl/lib in LD_PRELOAD. Load the CUDA or ROCm version that this
      cray-mpich was made for.

  - id: mpi-gpu-init-failed
    match:
      - "GTL DEBUG*{cuInit|hsa_init|no CUDA-capable device}"
      - "{gpu_init failed|MPL_gpu_init*failed|MPII_init_gpu*failed}"
      - "{gpu_get_dev_count failed|MPIDI_GPU_init*failed|MPIDI_GPU_mpi_init_hook(}"
      - "The call to {cuStreamCreate|cuEventCreate|cuCtxGetCurrent|cuCtxGetDevice} failed"
    explanation: This GPU-enabled MPI could not start the GPU runtime on this node.
    fix: >-
      Run on a node with a GPU allocated (--gpus-per-node). For a CPU run set
      MPIR_CVAR_ENABLE_GPU=0 (MVAPICH: MVP_ENABLE_GPU=0; Cray: MPICH_GPU_SUPPORT_ENABLED=0).

  - id: gpu-ipc-failed
    match:
      - any:
          - "{cuIpcOpenMemHandle|cuIpcGetMemHandle|cudaIpcOpenMemHandle|hipIpcOpenMemHandle|hipIpcGetMemHandle}{ |:|(}*{failed|invalid|error}"
          - "{hsa_amd_ipc_memory_attach|hsa_amd_ipc_memory_create}*{failed|error}"
          - "{The call to cuIpc* failed|peer access is not supported between these two devices}"
          - "{pidfd_getfd: Operation not permitted|peer mapping resources exhausted}"
        recoverable: true
      - "CUDA failure: {cuIpcGetMemHandle|cuIpcOpenMemHandle}"
      - any: ["help-*.txt / {cuIpc*|hipIpc*} failed"]
        in_warnings: true
        needs_failure: true
      - "GTL_DEBUG: * {hsa_amd_ipc_memory_*|cuIpc*}"
    explanation: >-
      Ranks on one node could not share GPU memory, usually because per-task binding hides each
      rank's GPU from the others.
    fix: >-
      Ask for --gpus-per-node with --gpu-bind=none in place of --gpus-per-task, and choose the GPU
      by local rank. Do not use PyTorch's expandable_segments. As a last resort switch IPC off:
      MPICH_GPU_IPC_ENABLED=0 or UCX_TLS=^cuda_ipc. For NCCL, NCCL_P2P_DISABLE=1; on ROCm, try
      HSA_ENABLE_IPC_MODE_LEGACY=0.

  - id: gdrcopy-unavailable
    match:
      - any: ["{gdr_open|gdr_pin_buffer|gdr_map}{ | * |() }failed", "{Failed to open|Cannot open} *{gdrdrv|libgdrapi.so*|gdr copy}", "libgdrapi.so*: cannot open shared object file"]
        needs_failure: true
    explanation: >-
      MPI wants GDRCopy for small GPU messages, and its library or kernel module is missing on this
      node.
    fix: >-
      Load the gdrcopy module (MVAPICH2-GDR: set MV2_GPUDIRECT_GDRCOPY_LIB), or switch it off with
      MV2_USE_GDRCOPY=0, UCX_TLS=^gdr_copy or FI_HMEM_CUDA_USE_GDRCOPY=0.

  - id: memory-registration-failed
    level: symptom
    explains: [mpi-init-failed, mpi-call-failed]
    match:
      - any: ["{cxil_map: write error|Open MPI failed to register your buffer|failed to register user buffer datatype|OFI memory registration failed}", "UCX * {failed to register region|Failed to allocate memory pool}"]
        needs_failure: true
    explanation: >-
      The network could not register a buffer. It may be GPU memory that the transport does not
      support, or more than `ulimit -l` allows.
    fix: >-
      Check `ulimit -l` in the job, and try CPU tensors. For GPU memory, check that nvidia-peermem is
      loaded, and try without expandable_segments.
