# Building and starting containers, and MPI across their walls.
schema: 1
rules:
  - id: container-mpi-mismatch
    follows_errors: true
    explains: [srun-pmi-mismatch, launcher-mismatch, pmix-security]
    match:
      - any:
          - "{ompi_rte_init|orte_ess_init|orte_init|pmix init} failed"
          - "OPAL ERROR: * in file {pmix*|ext*}_client.c"
          - "PMIX ERROR: {|PMIX_ERR_}{UNPACK*|PACK*|OUT-OF-RESOURCE|NOT-FOUND|NOT_FOUND|NO-PERMISSIONS} in file"
          - "{PMI2_Init|PMI_Init|PMIx_Init}* {failed|returned}"
          - "{MPIR_pmi_init(|write_line error|pmi_proxy*assert|unrecognized PMI command}"
          - "{PMIx|PRRTE} * version {mismatch|is incompatible}"
          - "Open MPI detected * different version"
          - "{appears to have been direct launched|PMIx_Init failed}"
          - "{invalid host/port description in business card|Framework: psec|pmix_init failed}"
          - "{pmi_version mismatch|Unable to parse PMI|PMII_singinit|Data unpack would read past end}"
        with:
          - "{apptainer|singularity} {exec|run}"
          - "{shifter|podman-hpc|enroot|pyxis|ch-run|sarus|--container-image|Singularity>|Apptainer>}"
          - "*.{sif|simg|sqsh}"
          - "{underlay of|/.singularity.d|APPTAINER_*|SINGULARITY_*}"
        needs_failure: true
    explanation: >-
      The host's launcher and the MPI inside the container cannot talk to each other: their MPI or
      PMIx versions differ, or the container hides the launcher's variables and sockets.
    fix: >-
      Compare `mpirun --version` inside and outside the container. If they differ, rebuild the
      container's MPI to match the host's MPI, or bind the host MPI into the container. Do not use
      --cleanenv or --containall, and share /tmp. With srun, try --mpi=pmi2, or --mpi=pmix with
      PMIX_MCA_gds=hash and PMIX_MCA_psec=native.

  - id: container-isolation
    match:
      - "open(file_name=/proc/*/fd/*failed: Permission denied"
      - "process_vm_{readv|writev}*Operation not permitted"
      - any: ["Read -1, expected <n>, errno = 1"]
        needs_failure: true
      - "mm_posix.c*open(file_name=/proc/*failed: No such file"
      - any: ["{shmat(*) failed|failed to attach to remote mmid|mm ep failed to connect to remote FIFO}"]
        needs_failure: true
      - "Cannot {read from|write to} remote process"
    explanation: >-
      Ranks on one node may not read each other's memory, because each is in its own user
      namespace or ptrace is restricted.
    fix: >-
      Start one container for each node (apptainer --sharens), or turn single-copy transfers off:
      UCX_POSIX_USE_PROC_LINK=n, UCX_TLS=^cma, OMPI_MCA_btl_vader_single_copy_mechanism=none (Open
      MPI 5: OMPI_MCA_smsc=^cma), or MPICH_SMP_SINGLE_COPY_MODE=NONE. Do not isolate the ranks with
      --contain, --ipc or --pid; in Docker, add --cap-add=SYS_PTRACE and --ipc=host.

  - id: container-cannot-start
    match:
      - "FATAL: *{could not open image|container creation failed|image's architecture}"
      - "{Failed to create user namespace|Requesting capability set}"
      - "pyxis: {couldn't start container|failed to import}"
      - "FATAL: *{while mounting|mount source * doesn't exist|No setuid installation found|failed to find loop device|executable file not found}"
      - "{OCI runtime create failed|nvidia-container-cli: *error}"
      - "FAILED to {setup image|setup user-requested mounts|find user volume|lookup * image}"
      - "FATAL: *{no such file or directory: *.sif|image format not recognized|kernel too old|user namespace disabled|while extracting}"
      - "{Failed to set mount propagation|Failed to unshare root file system|Could not write info to setgroups|cannot find newuidmap}"
    explanation: The container runtime could not start the image on this node.
    fix: >-
      Check that the image and every bind path exist on the compute node, and that the image matches
      the node's CPU architecture. If user namespaces are disabled, use the site's own Apptainer. If
      you run as root with restricted capabilities, pass --no-privs.

  - id: container-build-failed
    level: symptom
    match:
      - "FATAL: *{While performing build|While making image from oci registry|Unable to handle docker://}"
      - "{could not use fakeroot|no mapping entry found in /etc/subuid|You must be the root user}"
    explanation: >-
      The container runtime could not build or pull the image. If a command in the definition
      failed, its own error is above this line.
    fix: >-
      Point APPTAINER_TMPDIR and APPTAINER_CACHEDIR at a large, existing, node-local directory,
      check the image's name, and build with --fakeroot on a node with memory and network access.

  - id: container-gpu-support-missing
    match:
      - "could not select device driver * with capabilities"
    explanation: >-
      Docker was asked for GPUs, but the NVIDIA Container Toolkit is not installed or not
      configured.
    fix: Ask the administrators to install nvidia-container-toolkit and restart Docker.
