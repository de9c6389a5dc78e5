# Finding MPI, loading it and calling it.
schema: 1
rules:
  - id: mpi-not-found
    explains: [mpi-not-built-in]
    match:
      - any: ["Could NOT find {MPI|MPI_C|MPI_CXX}", "Not compiling with MPI"]
        level: silent
        without: ["USE_MPI : {ON|1}", "MPI support found", "USE_MPI=0"]
      - any: ["Could NOT find {MPI|MPI_C|MPI_CXX}"]
        with: ["FindMPI.cmake:<n> (find_package_handle_standard_args)"]
      - any: ["USE_MPI : OFF", "-- USE_MPI=False"]
        level: silent
        with: ["USE_MPI={1|ON}", "doesn't have MPI built in", "{is_mpi_available|mpicc|MPI_HOME|openmpi|mpich|mvapich|mvapich2}"]
        without: ["USE_MPI : {ON|1}", "USE_MPI=0"]
      - "{mpi.h|mpi-ext.h}{: No such file|' file not found}"
      - 'cannot open source file "mpi.h"'
      - "{cannot find|unable to find library} -l{mpi|mpich|mpi_cxx|mpicxx}"
      - any: ["Cannot {compile|link} MPI programs"]
        level: broad
      - any: ["{mpicc|mpicxx|mpic++}: {command not found|not found|No such file}"]
        needs_failure: true
      - "{could not find mpi.h|mpi.h not found|Could not find an MPI|no MPI compiler found|MPI compiler not found}"
      - any: ["{MPI_C|MPI_CXX}_{LIBRARIES|INCLUDE_PATH|HEADER_DIR} (ADVANCED)", "MPI::MPI_CXX<end>"]
        with: ["{set to NOTFOUND|but the target was not found}"]
    explanation: >-
      The build found no usable MPI. (PyTorch's own build does not stop for that: it turns USE_MPI
      off and builds a torch without the MPI backend.)
    fix: >-
      Load the MPI module, so that mpicc and its development headers are visible, or set MPI_HOME to
      its prefix. On a Cray, set MPI_C_COMPILER=cc and MPI_CXX_COMPILER=CC. With a distribution's
      MPI, install libopenmpi-dev or openmpi-devel. Delete the build directory, configure again, and
      check that PyTorch's summary says `USE_MPI : ON`.

  - id: mpi-not-built-in
    match:
      - "Distributed package doesn't have MPI built in"
      - "MPI is only included if you build PyTorch from source"
      - "{cannot import name|has no attribute} 'ProcessGroupMPI'"
      - any: ["is_mpi_available{|()}{:|=| =} False", "is_mpi_available{|()}=False"]
        level: silent
      - "Unknown c10d backend type MPI"
      - "MPI backend {is not available|not available|is unavailable}"
      - any: ["{is_mpi_available()|is_mpi_available}"]
        regex: '^\s*assert .*is_mpi_available|AssertionError.*is_mpi_available'
        with: ["AssertionError"]
      - any: ["False<end>"]
        regex: '^False$|(?i:\bmpi\b.{0,20}(available|built).{0,4})False$'
        with: ["is_mpi_available", "mpi{ |_}available"]
        without: ["{is_nccl_available|is_available|is_gloo_available}"]
        level: silent
      - "{Invalid|Unknown|Unsupported} backend: {'|}mpi"
      - "{not compiled|not built|built without|compiled without} {with |}MPI {support|backend}"
    explanation: >-
      The torch that was imported has no MPI backend. Prebuilt pip and conda packages never have
      one, and installing torchvision or the like can replace your own build with one of them.
    fix: >-
      Print torch.__file__ in the job's own interpreter to see which torch it gets. Activate or
      install one built from source with USE_MPI=1, and confirm that
      torch.distributed.is_mpi_available() is True.

  - id: distributed-not-built
    match:
      - "module 'torch.distributed' has no attribute '{init_process_group|is_initialized}'"
      - "No module named 'torch._C._distributed_c10d'"
      - "Distributed package doesn't have {NCCL|Gloo|UCC} built in"
    explanation: This torch was built without torch.distributed, or without the backend asked for.
    fix: >-
      Rebuild with USE_DISTRIBUTED=1 and the backend's switch (USE_NCCL=1, USE_GLOO=1, USE_MPI=1),
      or pass init_process_group a backend that this build has.

  - id: libmpi-not-on-path
    explains: [mpi-link-failed]
    match:
      - "{libmpi|libmpi_*|libmpich*|libmpicxx*|libmpifort*|libopen-pal|libopen-rte}.so*: cannot open shared object file"
      - any: ["{libmpi|libmpi_*|libmpich*|libmpicxx*}.so* => not found"]
        unless: ["libmpi_gtl_*"]
      - "cannot load MPI library"
      - any: ["{libpmix|libucp|libucs|libuct|libfabric|libhcoll|libucc|libpals|libpsm2|libmpl|libprrte|libhwloc}.so*: cannot open shared object file"]
        regex: '(Error|error while loading shared libraries): '
      - "Library not loaded: *libmpi*"
      - any: ["{libmpi|libmpich}.so*, needed by *, not found"]
        in_warnings: true
        needs_failure: true
    explanation: >-
      The loader cannot find the MPI library that this program was linked with, or one that it
      needs.
    fix: >-
      Load the same MPI module in the job script as at build time, or add its lib directory to
      LD_LIBRARY_PATH. Open MPI passes that to other nodes only with -x LD_LIBRARY_PATH. Check with
      `ldd` inside a job. If you run with another MPI family than you built with (libmpi.so.40 is
      Open MPI, libmpi.so.12 is MPICH's family), rebuild. In a container, bind the library in.

  - id: wrong-libmpi-at-runtime
    match:
      - "undefined symbol: {ompi_*|opal_*|orte_*|mca_*|MPI_*|PMPI_*|MPIX_*|MPIR_*|MPII_*|MPL_*|_ZN3MPI*}"
      - "{libmpi|libmpi_*|libmpich*|libopen-pal}.so*: {undefined symbol|version * not found}"
      - "symbol {ompi_*|MPI_*|MPIX_*} *not defined in file"
      - any: ["Symbol *ompi_* has different size in shared object"]
        needs_failure: true
      - any: ["{libmpi|libmpich|libmpi_*}.so*, needed by *, may conflict with libmpi*"]
        in_warnings: true
        needs_failure: true
      - any: ["mca_base_component_repository_open: * undefined symbol"]
        in_warnings: true
        with: ["It looks like {opal_init|orte_init|MPI_INIT} failed"]
      - "undefined symbol: {_ZTVN3MPI*|_ZNK3MPI*|MPID_*|MPIU_*|mpi_sgi_*|pmix_*|PMIx_*|prte_*|PMI2_*|PMI_*}"
      - "{libmpi|libmpi_*|libopen-pal|libopen-rte|libmpich*}.so*: symbol * not defined"
      - any: ["{ompi|opal|orte}_*: symbol not found", "undefined symbol: {ucp_*|ucs_*|uct_*|fi_*|hwloc_*}", "version *FABRIC_<n>* not found"]
        needs_failure: true
      - any: ["perhaps a missing symbol, or compiled for a different"]
        in_warnings: true
        with: ["It looks like {opal_init|orte_init|MPI_INIT} failed"]
      - any: ["opal_shmem_base_select failed"]
        level: broad
      - any:
          - "{UCP API version is incompatible|UCX version is incompatible|compiled against an incompatible version of {PMIx|hwloc}|Open MPI detected * different version}"
        needs_failure: true
    explanation: >-
      The libmpi that was loaded, or a library that it uses (UCX, libfabric, PMIx, hwloc), is not
      the one that this code was built against. Another copy, often conda's or the system's, comes
      first on the library path.
    fix: >-
      Run `ldd` on the library named here, inside the job, to see which libmpi it gets. Load the
      same MPI module as at build time, put its lib directory first in LD_LIBRARY_PATH, and remove
      other MPIs (conda's mpich, openmpi or impi_rt); or rebuild against the MPI that you run with.

  - id: mpi-link-failed
    explains: [wrong-libmpi-at-runtime]
    match:
      - any: ["undefined reference to *{ompi_*|opal_*|MPI_*|PMPI_*|MPIX_*|MPI::}"]
        regex: 'undefined reference to .(ompi_|opal_|P?MPIX?_|MPI::)'
      - "{ld.lld|lld|ld}: error: undefined symbol: {ompi_*|MPI_*|PMPI_*|MPIX_*|MPI::}"
      - "error: *MPIX_{Query_cuda_support|Query_rocm_support|CUDA_AWARE_SUPPORT|GPU_SUPPORT_CUDA}* not declared"
      - "undefined reference to symbol '{_ZN3MPI*|MPI_*|ompi_*|opal_*}"
      - "libmpi*: error adding symbols: DSO missing"
      - "error: *{MPI_Address|MPI_Type_struct|MPI_Type_extent|MPI_UB|MPI_LB|MPI_Errhandler_set} was removed in MPI-3.0"
    explanation: >-
      MPI's symbols are missing at link time: the headers come from one MPI and the library from
      another, or the library is not on the link line.
    fix: >-
      Leave one MPI visible (check `mpicc -show`, CPATH and conda's packages), set MPI_HOME to it,
      delete the build directory and configure again. Missing MPI:: symbols are the old C++
      bindings: define OMPI_SKIP_MPICXX and MPICH_SKIP_MPICXX, or link -lmpi_cxx.

  - id: mpi-dtype-unsupported
    match:
      - any: ["{IndexError|RuntimeError|what()}: {map::at|_Map_base::at|unordered_map::at}"]
        unless: ["{skipped|as expected}"]
        with: ["{mpi|mpirun|ProcessGroupMPI|all_reduce|allreduce|all_gather|broadcast|work.wait}"]
      - "{MPI_Op|MPI_SUM|reduction operation}*not defined {for this|on the|for the}*datatype"
      - "{MPI_ERR_TYPE: invalid datatype|Invalid datatype, error stack}"
      - "Unsupported {dtype|datatype|data type|scalar type} * MPI"
      - "MPI_ERR_OP: invalid reduce operation"
      - "RuntimeError: Invalid scalar type"
      - "{Unsupported data type|data type is not supported} for NCCL process group"
      - "{Datatype for argument * is a null datatype|Invalid MPI_Op<end>}"
      - "{the reduction operation * is not defined|Cannot use ReduceOp.* with}"
      - any: ["KeyError: '{e|E}'"]
        with: ["mpi4py"]
    explanation: >-
      The backend, or the MPI under it, does not support this tensor's type or this reduction. The
      usual cases are float16 (half precision), bfloat16, bool and ReduceOp.AVG.
    fix: >-
      Convert fp16 and bf16 tensors to float32, and bool to uint8, around the collective. Replace
      AVG by SUM and a division. Or use a backend that supports them, such as buildkit's.

  - id: mpi-operation-unsupported
    match:
      - "ProcessGroupMPI does not support"
      - "no support for * in MPI process group"
      - "Backend mpi does not support"
      - "MPI process group {does not support|only supports}"
      - "{ProcessGroupGloo|ProcessGroupNCCL|Backend gloo} does not support"
      - "{is currently not supported with MPI|input tensor has to be {contiguous|dense}|Tensors must be {contiguous|CUDA and dense}|invoked an MPI function that is not supported}"
    explanation: The process group's backend does not implement this collective for these tensors.
    fix: >-
      If the message asks for a contiguous tensor, pass tensor.contiguous(). Otherwise use another
      collective (all_gather for all_gather_into_tensor), a newer or patched PyTorch, or a second
      group with another backend for these calls.

  - id: mpi-thread-level
    explains: [no-network-provider]
    match:
      - "Used MPI implementation doesn't have the minimum level of threading support"
      - any: ["does not support MPI_THREAD_MULTIPLE", "MPI_THREAD_{MULTIPLE|SERIALIZED} {is not supported|not supported|is required}"]
        needs_failure: true
    explanation: >-
      This MPI or its transport lacks the thread support asked for. PyTorch needs
      MPI_THREAD_SERIALIZED, and mpi4py asks for more.
    fix: >-
      Use an MPI built with thread support and allow it: MPICH_MAX_THREAD_SAFETY=multiple (Cray),
      MV2_ENABLE_AFFINITY=0 (MVAPICH2). Build UCX with --enable-mt, or set
      MPI4PY_RC_THREAD_LEVEL=serialized.

  - id: mpi-setting-unknown
    match:
      - "Invalid {MPIR_CVAR|MVP}_* value"
      - "An invalid value was supplied for an enum variable"
      - "Unable to parse environment variable"
    explanation: >-
      An MPI tuning variable has a value that this MPI does not know. osu_gpu_direct and
      osu_gpu_rsa, for example, exist only in MVAPICH-Plus.
    fix: Unset the variable named here, or load the MPI for which the setting was written.

  - id: mpi-message-mismatch
    level: broad
    match:
      - "{MPI_ERR_TRUNCATE|Message truncated|message sizes do not match across processes}"
      - "Detected mismatch between collectives on ranks"
      - "DDP expects same model across all ranks"
      - "{Tensors are not equal in size or data type|number of {output|input} tensors should equal|Split sizes doesn't match total dim|Tensor's dim 0 does not divide equally|op.preamble.length <= op.nbytes}"
      - any: ["{message truncated : receiving <n> bytes instead of|collective mismatch error}"]
        needs_failure: true
      - "params[<n>] in this process with sizes * appears not to match"
      - "The MPI backend failed in *{calls do not match|bytes where this one expected|sent more data than|are making different groups}"
    explanation: >-
      Ranks disagree about a message: they passed tensors of different sizes or types, or called
      collectives in a different order.
    fix: >-
      Make every rank call the same collectives in the same order with the same shapes and dtypes.
      TORCH_DISTRIBUTED_DEBUG=DETAIL shows which call differs.

  - id: mpi-count-overflow
    match:
      - "{MPI_ERR_COUNT: invalid count|Negative count, value is}"
    explanation: >-
      A message has more elements than MPI's 32-bit count can hold.
    fix: >-
      Split the tensor into pieces of fewer than 2**31 elements, or use smaller DDP buckets.

  - id: mpi-call-order
    level: broad
    match:
      - "Attempting to use an MPI routine*{before initializing|after finalizing}"
      - "function was called {before MPI_INIT|after MPI_FINALIZE} was invoked"
      - "{Cannot call MPI_INIT or MPI_INIT_THREAD more than once|attempted to initialize MPI more than once}"
      - "{exiting improperly. There are three reasons|exiting without calling \"finalize\"|MPI_FINALIZE was invoked {before|multiple times}}"
      - "{Attempted destruction of AsyncWork before work has completed|Calling MPI_Init or MPI_Init_thread twice is erroneous|Attempting to use an MPI routine*{before initializing or after|outside of}}"
    explanation: >-
      MPI was called before it was initialised or after it was finalised, or a rank left without
      finalising. Two MPI libraries in one process do this too.
    fix: >-
      Let one library initialise MPI (import mpi4py before init_process_group), end every rank with
      a barrier and destroy_process_group(), and check with `ldd` that torch and mpi4py use the same
      libmpi.

  - id: mpi-moved
    level: broad
    match:
      - any: ["But I couldn't open the help file", "Cannot open configuration file *wrapper-data.txt"]
        needs_failure: true
    explanation: >-
      Open MPI cannot find its own files. It was moved after it was built, or parts of two
      installations are mixed.
    fix: >-
      Load its module, or set OPAL_PREFIX (and PMIX_INSTALL_PREFIX, PRTE_PREFIX) to the folder where
      it is now. With HPC-X, source hpcx-init.sh and run hpcx_load.

  - id: mpi-init-failed
    level: symptom
    follows_errors: true
    match:
      - "It looks like {MPI_INIT|orte_init|opal_init|pmix_init|prte_init|MPI runtime init} failed"
      - "{Fatal error in|An error occurred in} {MPI|PMPI|internal}_Init*"
    explanation: >-
      MPI could not start, and does not say why. Usually the launcher does not match this MPI, or no
      network transport works.
    fix: >-
      Launch with the mpirun of the MPI that the program loads, or pick srun's protocol from `srun
      --mpi=list` (--mpi=pmix, --mpi=pmi2). Check `ulimit -l`, `ucx_info -d` and `fi_info` on a
      compute node. With a container, use the same version of MPI as the host's.

  - id: mpi-backend-bug
    match:
      - any: ["rank{ |: |=}-1{ |,|, }*size{ |: |=}-1", "rank -1 of -1"]
        with: ["{mpirun|mpiexec|mpi backend|backend=mpi}"]
        level: silent
    explanation: PyTorch 2.0 does not register its MPI backend properly, so every rank is -1.
    fix: Build a later PyTorch release, or a patched tree.

  - id: invalid-communicator
    level: broad
    match:
      - "Fatal error in *: Invalid communicator"
      - "MPI_ERR_COMM: invalid communicator"
    explanation: >-
      MPI was given an invalid communicator. If this is the program's first MPI call, it was
      compiled with one MPI and runs with another. Otherwise the communicator is null or was already
      freed.
    fix: >-
      Compare `ldd` of the program and of mpi4py with `mpicc -show`, and rebuild with the MPI that you
      run with.

  - id: too-many-communicators
    match:
      - "{Too many communicators|Cannot allocate context ID because of fragmentation}"
    explanation: MPI ran out of communicators, because the program makes groups and never frees them.
    fix: Create each group once and reuse it, or call destroy_process_group on it.

  - id: mpi-buffers-aliased
    match:
      - "{Buffers must not be aliased|memcpy argument memory ranges overlap}"
    explanation: One buffer was given to MPI as both input and output.
    fix: Use separate tensors, or MPI_IN_PLACE.

  - id: mpi-call-failed
    level: symptom
    follows_errors: true
    match:
      - any: ["{Fatal error in|An error occurred in} {MPI|PMPI|internal}_*"]
        unless: ["{MPI|PMPI|internal}_Init*"]
    explanation: An MPI call failed. Often another rank had died first, or the network failed.
    fix: >-
      Read the last line of MPI's error stack, and look for an earlier error in the other ranks'
      output. If there is none, try another transport or MPI version.
