# CUDA and ROCm at run time: libraries, drivers and devices.
schema: 1
rules:
  - id: gpu-arch-not-built
    match:
      - "no kernel image is available for execution"
      - "{cudaErrorNoKernelImageForDevice|hipErrorNoBinaryForGpu|hipErrorInvalidDeviceFunction}"
      - "{CUDA error|HIP error|Cuda failure}*invalid device function"
      - "{Unable to find code object for all current devices|No compatible code objects found}"
      - "{rocBLAS|rocblaslt} error: Cannot read *TensileLibrary*"
      - any: ["is not compatible with the current PyTorch installation"]
        in_warnings: true
        level: silent
      - "could not find the CO for this GPU"
      - "{CUDA_ERROR_NO_BINARY_FOR_GPU|HSA_STATUS_ERROR_INVALID_ISA|hipErrorInvalidImage|device kernel image is invalid}"
      - "{Illegal seek|No such file or directory} for GPU arch"
      - "Cannot find CO in the bundle"
      - "FATAL: kernel * is for sm*, but was built for sm*"
      - any: ["PyTorch no longer supports this GPU"]
        in_warnings: true
        level: silent
      - "{no kernel image is available|no binary for GPU|hipErrorSharedObjectInitFailed|CUBLAS_STATUS_ARCH_MISMATCH|CUDNN_STATUS_ARCH_MISMATCH}"
      - "{HIP error|Hip error|HIP failure}*{shared object initialization failed|invalid kernel file|no kernel image}"
      - "nvrtc: error: invalid value for --gpu-architecture"
      - "{Cuda failure|CUDA error:}*named symbol not found"
      - any: ["Missing CO for these ISAs", "hipBLASLt on an unsupported architecture"]
        in_warnings: true
        needs_failure: true
      - "{cudaErrorInvalidDeviceFunction|cudaErrorInvalidKernelImage|CUDA_ERROR_INVALID_IMAGE|hipErrorInvalidKernelFile|HSA_STATUS_ERROR_INVALID_CODE_OBJECT}"
      - "{rocBLAS|rocblaslt|hipBLASLt} error: {Could not initialize Tensile|Could not load|No hipBLASLt solution}"
      - "{is only supported on CUDA devices with compute capability|too old to be supported by the triton}"
    explanation: >-
      This build has no code for the GPU that it runs on. Unless it is given a list of
      architectures, PyTorch compiles only for the GPU of the build node.
    fix: >-
      Rebuild with TORCH_CUDA_ARCH_LIST naming every compute capability that jobs will land on
      (`nvidia-smi --query-gpu=compute_cap --format=csv`), or PYTORCH_ROCM_ARCH naming each gfx
      target (`rocminfo`). torch.cuda.get_arch_list() shows what a build has. A new GPU may also
      need a newer CUDA or ROCm.

  - id: gpu-runtime-not-on-path
    match:
      - "{libcudart|libcublas*|libcupti|libcusparse*|libcufft|libcurand|libnvrtc|libnvToolsExt|libnvJitLink|libnvshmem*|libcufile}.so*: cannot open shared object file"
      - "{libcusolver|libnvrtc-builtins|libcudss|librocsolver|librocsparse|libhipsparse*|libhipfft|libhiprand|libhipsolver|libhiprtc|librocm_smi64|libamd_comgr|libaotriton*}.so*: cannot open shared object file"
      - "{libcublas|libcudart|libcudnn|libnvrtc}.so* not found in the system path"
      - "{libamdhip64|libhipblas*|librocblas|libMIOpen|libroctx64|libhsa-runtime64}.so*: cannot open shared object file"
    explanation: The loader cannot find a CUDA or ROCm library that torch was linked with.
    fix: >-
      Load the same CUDA or ROCm module in the job as at build time, or add its lib directory to
      LD_LIBRARY_PATH (CUPTI is in extras/CUPTI/lib64). On a Cray, libmpi_gtl needs the CUDA or ROCm
      major version that its cray-mpich was built for.

  - id: gpu-driver-too-old
    explains: [no-gpu]
    match:
      - any:
          - "CUDA driver version is insufficient for CUDA runtime version"
          - "The NVIDIA driver on your system is too old"
          - "{cudaErrorInsufficientDriver|hipErrorInsufficientDriver}"
          - "provided PTX was compiled with an unsupported toolchain"
          - "{forward compatibility was attempted on non supported HW|unsupported display driver / cuda driver combination}"
        in_warnings: true
      - "{CUDA_ERROR_UNSUPPORTED_PTX_VERSION|cudaErrorUnsupportedPtxVersion|API call is not supported in the installed CUDA driver}"
      - "unsatisfied condition: cuda>="
      - "{a PTX JIT compilation failed|PTX JIT compiler library not found|cudaErrorCallRequiresNewerDriver|cudaErrorCompatNotSupportedOnDevice|CUDA_ERROR_SYSTEM_DRIVER_MISMATCH|cudaErrorSystemDriverMismatch}"
      - "undefined symbol: {cuTensorMap*|cuGetProcAddress*|cuMulticast*|cuLibrary*|cuGreenCtx*|nvmlDevice*}"
    explanation: >-
      The node's GPU driver is too old for the CUDA version of this build, or the node has no
      driver.
    fix: >-
      Rebuild with an older CUDA, no newer than the version that `nvidia-smi` shows on a compute
      node. Or load the cuda-compat libraries, or ask for a driver upgrade.

  - id: gpu-driver-broken
    match:
      - any: ["Driver/library version mismatch"]
        recoverable: true
      - "{uncorrectable ECC error|GPU has fallen off the bus|Error 802: system not yet initialized}"
      - any: ["{CUDA unknown error|Unable to determine the device handle for|uncorrectable NVLink error|GPU Hang|GPU is lost}"]
        in_warnings: true
        needs_failure: true
      - any:
          - "{cudaErrorECCUncorrectable|cudaErrorSystemNotReady|CUDA_ERROR_SYSTEM_NOT_READY|system not yet initialized|Failed to initialize NVML: Unknown Error|HW Exception by GPU}"
        needs_failure: true
    explanation: This node's GPU or its driver is in a bad state.
    fix: >-
      Run on another node (sbatch --exclude=NODE), and ask the administrators to restart this one.

  - id: no-gpu
    match:
      - any:
          - "{Found no NVIDIA driver on your system|no CUDA-capable device is detected|no ROCm-capable device is detected}"
          - "No {CUDA|HIP} GPUs are available"
          - "{libcuda|libnvidia-ml}.so*: cannot open shared object file"
          - "{hipErrorNoDevice|CUDA driver is a stub library|Unable to open /dev/kfd}"
          - "ProcessGroupNCCL is only supported with GPUs, no GPUs found"
        unless: ["{cuda_ipc|cuda_copy|UCX|libfabric}"]
        without: ["attempted to open the following supporting CUDA libraries"]
        needs_failure: true
      - "{ImportError:|OSError:|shared libraries:} libcuda.so.1: cannot open"
      - any: ["{CUDA_ERROR_NO_DEVICE|cudaErrorNoDevice|CUDA_ERROR_STUB_LIBRARY|ROCk module is NOT loaded}", "on a CUDA device but torch.cuda.is_available() is False"]
        needs_failure: true
        level: broad
      - any:
          - "{couldn't communicate with the NVIDIA driver|NVML Shared Library Not Found|NVML: Driver Not Loaded|amdgpu not found in modules|no CUDA-capable device is available}"
        needs_failure: true
      - any: ["{No supported GPU(s) detected|But your machine only has: []|No supported gpu backend found|No GPU devices found}"]
        needs_failure: true
    explanation: >-
      No GPU or GPU driver is visible here. This may be a login node, or a job that asked for no
      GPUs.
    fix: >-
      Run on a GPU node and ask for GPUs (--gpus-per-node or --gres=gpu:N), check
      CUDA_VISIBLE_DEVICES, give containers --nv or --rocm, and keep the toolkit's stubs folder out of
      LD_LIBRARY_PATH.

  - id: torch-without-gpu
    match:
      - "Torch not compiled with {CUDA|ROCm} enabled"
      - "Tried to instantiate dummy base class"
    explanation: The torch that was imported is a CPU-only build.
    fix: >-
      Check torch.__file__. Rebuild from a clean build directory with the toolkit loaded and
      USE_CUDA=1 (or USE_ROCM=1), and check that the configure summary has it ON.

  - id: gpu-ordinal
    match:
      - "invalid device ordinal"
      - "{device >= 0 && device < num_gpus|Invalid device id|hipErrorInvalidDevice<end>}"
      - "{CUDA_ERROR_INVALID_DEVICE|cudaErrorInvalidDevice<end>|but torch.cuda.device_count() is}"
    explanation: The program selected a GPU index that this process cannot see.
    fix: >-
      Choose the GPU by local rank, not global rank, modulo torch.cuda.device_count(). With
      --gpus-per-task=1 or a CUDA_VISIBLE_DEVICES for each rank, every rank's GPU is number 0.

  - id: gpu-busy
    match:
      - "{device(s) is/are|devices are} busy or unavailable"
      - "{CUDA|HIP} error: device or resource busy"
      - "{cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE|exclusive-thread device already in use|MPS client failed to connect}"
    explanation: The GPU is in exclusive mode and another process has it.
    fix: Give each rank its own GPU, end leftover processes (see `nvidia-smi`), or enable MPS.

  - id: gpu-out-of-memory
    match:
      - any:
          - "{CUDA|HIP}{ | error: }out of memory"
          - "{cudaErrorMemoryAllocation|hipErrorOutOfMemory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED}"
          - "{Cuda|HIP} failure {|<n> }'out of memory'"
        recoverable: true
      - any: ["{HSA_STATUS_ERROR_OUT_OF_RESOURCES|CUDNN_STATUS_ALLOC_FAILED|Failed to CUDA calloc}"]
        recoverable: true
      - any: ["cuMem{Alloc|Create}* failed*out of memory"]
        needs_failure: true
    explanation: The GPU ran out of memory.
    fix: >-
      Reduce the batch size or the model, and check with nvidia-smi or rocm-smi that the ranks are
      not all on GPU 0 (call torch.cuda.set_device(local_rank)). If much is reserved but unused,
      try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.

  - id: gpu-memory-fault
    level: symptom
    match:
      - "{an illegal {memory access|instruction} was encountered|device-side assert triggered|Memory access fault by GPU}"
      - "{unspecified launch failure|CUDA error: misaligned address|cudaErrorIllegalAddress|hipErrorIllegalAddress|CUDA_ERROR_ILLEGAL_ADDRESS|HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION|HSA_STATUS_ERROR_EXCEPTION}"
    explanation: >-
      A GPU kernel used a bad address or index. The error is reported at a later call, so the
      traceback may point elsewhere.
    fix: >-
      Rerun with CUDA_LAUNCH_BLOCKING=1 (ROCm: AMD_SERIALIZE_KERNEL=3) to find the kernel, and check
      that indices and labels are in range.

  - id: miopen-cache
    match:
      - "MIOpen*{Cannot open database file|attempt to write a readonly database|database is locked}"
      - "MIOpen*SQLite database: disk I/O error"
      - any: ["miopenStatusInternalError"]
        level: broad
    explanation: >-
      MIOpen cannot use its kernel cache, which by default is a database in the home directory that
      all ranks share.
    fix: >-
      Point MIOPEN_USER_DB_PATH and MIOPEN_CUSTOM_CACHE_DIR at a directory on a node-local disk, and
      create it on every node.

  - id: gpu-after-fork
    match:
      - "Cannot re-initialize CUDA in forked subprocess"
      - any: ["A process has executed an operation involving a call"]
        with: ["{Aborted|will now abort|SIGABRT}"]
      - "{For the Libfabric EFA provider to work safely when fork|Using libibverbs fork support and huge pages is not supported}"
    explanation: >-
      A process forked after it had initialised the GPU or the network. The child cannot use either.
    fix: >-
      Start workers with the spawn method (multiprocessing_context="spawn"), or use num_workers=0.
      For the network, set RDMAV_FORK_SAFE=1, FI_EFA_FORK_SAFE=1 or CXI_FORK_SAFE=1.

  - id: gpu-library-failed
    level: symptom
    match:
      - "{CUBLAS_STATUS_{NOT_INITIALIZED|EXECUTION_FAILED|INTERNAL_ERROR|INVALID_VALUE|NOT_SUPPORTED|MAPPING_ERROR}|CUDNN_STATUS_{NOT_INITIALIZED|EXECUTION_FAILED|INTERNAL_ERROR|BAD_PARAM|NOT_SUPPORTED|MAPPING_ERROR}|Unable to find a valid cuDNN algorithm}"
      - "{{CUSOLVER|CUSPARSE}_STATUS_{INTERNAL_ERROR|EXECUTION_FAILED|NOT_INITIALIZED}|CUFFT_INTERNAL_ERROR|was unable to find an engine to execute this computation}"
    explanation: >-
      A CUDA library (cuBLAS, cuDNN or the like) failed. Common reasons are another version of it on
      LD_LIBRARY_PATH, a nearly full GPU, and a bad index in an earlier kernel.
    fix: >-
      Rerun with CUDA_LAUNCH_BLOCKING=1 and a smaller batch, and check with `ldd` which library is
      loaded.
