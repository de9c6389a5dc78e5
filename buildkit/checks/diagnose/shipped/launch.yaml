# Starting ranks: launchers, process managers and ssh.
schema: 1
rules:
  - id: launcher-mismatch
    explains: [unknown, port-in-use, nccl-duplicate-gpu, wrong-rank-count]
    match:
      - &alone
        any:
          - "{rank|process|processor|proc|task}{ |: |=}0{ of | out of | / |/}1"
          - "rank{ |: |=| = }0{ |,|* }{size|world|world_size|nranks}{ |: |=| = }1"
          - "{size|world|world_size}{ |: |=| = }1{ |,|, }rank{ |: |=| = }0"
        unless: ["{local|node|group}{_| }rank{ |: |=}0{ of |/}1", "{batch|group|parallel|local|message} size"]
        level: silent
        at_least: 2
        with: &launcher "{mpirun|mpiexec|srun|ibrun|jsrun|aprun|prterun}"
        # Any other rank shows that they did meet: "rank 0/1" may count up to the last rank.
        without: &another-rank
          - &rank-one "{rank|process|processor|proc|task|from|I am|Hello World|rank is}{ |: |=| = }1"
          - "{mpirun|mpiexec|srun} {-n|-np} 1"
          - "srun{ | * }{-n1|--ntasks=1}"
      - <<: *alone
        with: []
        without: [*rank-one, *launcher, "{+|$} python"]
      # Unbuffered, print writes the line's end on its own, so two ranks' lines can run together.
      - <<: *alone
        any:
          - "0{ of | out of | / |/}1{rank|process|processor|proc|task}{ |: |=}0"
          - "0{ of | out of }1{hello|I am|greetings} * 0{ of | out of }1"
          - "{size|world|world_size|nranks}{ |: |=| = }1rank{ |: |=| = }0"
        at_least: 1
        with: []
      - "{expected|requested} * but *world{ |_}size{ is |=| }1"
      - "AssertionError: *world{ |_}size{ is |=| = | }1"
      - "AssertionError: *world{ |_}size*, got 1"
      - any: ["PMI server not found. Please set I_MPI_PMI_LIBRARY", "Falling back to singleton"]
        in_warnings: true
        level: silent
      - "{Runtime environment uses unsupported PMI version|launched with an unsupported PMI}"
      - any: ["{from|I am|hello|PE|rank is} 0 {of|out of} 1"]
        level: silent
        at_least: 2
        without: *another-rank
      # In the program's own words, which say as much only if a launcher or a rank is named too.
      - any:
          - "{size|world|world_size|worldsize|comm_size|numprocs|nprocs|nproc|nranks|num_procs|np|npes|ntasks}{ |: |=| = |:| is | : }1"
          - "{processes|processors|procs|ranks|tasks|workers|world of}{ |: |=| = | is | : }1"
          - "{on|with|of|using|has|total} 1 {process|processes|processor|processors|rank|ranks|task|tasks|MPI}"
          - "{running on 1<end>|running with 1<end>|of total 1|0 / 1 OK}"
          - "[0/1]{ |: | * }{host|hello|rank|allreduce|all_reduce|sum}"
        unless: ["{NCCL|RCCL|SBATCH|ntasks-per-node|thread|threads}", "{mpirun|mpiexec|srun} -*"]
        regex: '(?i)^(?!.*(local|parallel|group|batch|message|buffer|chunk|block|step|kernel|data)[ _-]?(world[ _])?size)(?=.*(world|comm|mpi|rank|proc|task|npes|host|reduce|sum))(?!.*size\W+1[.,]\d)'
        level: silent
        at_least: 2
        with: [*launcher, "{rank|process}{ |: |=| = }0"]
        without: *another-rank
      - any: ["{hello|I am|I'm|greetings|my rank|my id|myid}{ |:|=| * |, * }0"]
        regex: '(?i)(rank|process|processor|task|node|world|id|am|from|is)\W{1,3}0(?![.:/]\d| (of|out of) |\d)'
        level: silent
        at_least: 2
        with: *launcher
        without: *another-rank
      - any: ["rank 0 {pid|group <n> pid|on host|running on|is running on|is on}"]
        level: silent
        at_least: 2
        with: *launcher
        without: *another-rank
      - "Invalid rank has value <n> but must be nonnegative and less than 1"
      - any: ["{suspicious MPI execution environment|singletons will be started}"]
        in_warnings: true
        level: silent
      - "{world size|world_size}{ |=| is |: | (}1{|)|,} *{expected|but SLURM_NTASKS|does not match}"
      - "{expected|need|needs|requires|require} {<n>|at least <n>} {ranks|processes|tasks}*{got|found|have|only} 1"
      - "Not running from mpirun"
      - "The MPI backend cannot start: * but MPI says that this is rank 0 of 1"
    explanation: >-
      Each process started alone, as rank 0 of 1 (a singleton), so the ranks exchange nothing
      although the job may exit with 0. The launcher belongs to another MPI than the library, srun
      was given the wrong --mpi option, or the program was built without MPI.
    fix: >-
      Use the mpirun of the MPI that torch was linked with: compare `which mpirun` with `ldd
      libtorch_cpu.so`, as conda's often comes first. With srun, pass --mpi=pmix for Open MPI or
      --mpi=pmi2 for the MPICH family. In a container, drop --cleanenv and use an MPI that matches
      the host's. torchrun and mp.spawn cannot start MPI ranks.

  - id: srun-pmi-mismatch
    follows_errors: true
    explains: [launcher-mismatch]
    match:
      - "{OMPI|Open MPI} was not built with SLURM's PMI"
      - "appears to have been direct launched using"
      - "No PMIx server was reachable, but a PMI1/2 was detected"
      - any: ["{PMII_singinit: execv failed|write_line error; fd=-1}"]
        unless: ["cmd=abort"]
      - "{Couldn't find the specified plugin name for|cannot find mpi plugin for|cannot create mpi context for} mpi/*"
      - "srun: error: {invalid MPI type|MPI: Cannot create context|MPI: Unable to load any plugin}"
      - "mpi/pmix*can not load PMIx library"
      - "mpi/pmi2: {value not properly|no value for|request not begin|invalid}"
      - "{libpmi|libpmi2}.so*: cannot open shared object file"
      - "{No PMIx support|MPI was not built with PMI|was not built with PMIx support}"
      - "mpi/pmix*{PMIx_server_init failed|cannot find|incorrect PMIx library}"
      - "{MPI plugin's pre-launch setup failed|mpi_g_client_prelaunch|Failed mpi_g_slurmstepd_prefork}"
      - "{PMI is not initialized|PMI2 failed to initialize|PMIx_Init failed for the following}"
      - "{Unable to get PMI|PMI_KVS_Get returned|PMI_KVS_Put returned|PMI2_KVS_Get returned|PMI2_KVS_Put returned|PMI response does not match}"
      - "{pmi_version mismatch|Unable to parse PMI|Bad PMI_FD}"
      - "{_pmi_alps_init|_pmi_pals_init|_pmi2_add_kvs|_pmi_inet_setup|pals_init2|pals_init}*{failed|error|not found}"
      - any: ["slurm_get_kvs_comm_set", "PMI_ERROR", "getting local rank failed", "MPI startup(): *{I_MPI_PMI_LIBRARY|Could not load PMI}"]
        needs_failure: true
      - "Couldn't load specified plugin name for mpi/"
      - "{Process manager needs a different PMI version|Invalid MPI plugin name|PMI2_Init failed to intialize|unable to populate node ids from PMI_process_mapping}"
      - any:
          - "OPAL ERROR: * in file {pmix*|ext*}_client.c"
          - "{PMI2_Init|PMI_Init|PMIx_Init|PMI2_Job_GetId|PMI_Get_appnum|PMI2 init|_pmi_*init}* {failed|returned}"
          - "{pmijobid missing|missing pmijobid}"
        with: ["{srun|slurmstepd|PMI_Init|PMI2_Init|PMI2 init|pmijobid}"]
        without: ["{apptainer|singularity} {exec|run}", "shifter", "--container-image"]
        needs_failure: true
    explanation: >-
      The launcher and this MPI have no start-up protocol in common (PMI-1, PMI-2, PMIx or Cray's),
      so MPI_Init cannot find the other ranks.
    fix: >-
      See what `srun --mpi=list` offers, and pass --mpi=pmix for Open MPI, --mpi=pmi2 for MPICH,
      MVAPICH and Intel MPI (which also needs I_MPI_PMI_LIBRARY set to Slurm's libpmi2.so), or
      --mpi=cray_shasta on a Cray. If none fits, launch with mpirun inside the allocation. Or
      rebuild MPI against Slurm's PMI (--with-pmix, --with-pmi), with the PMIx version that Slurm
      has.

  - id: not-enough-slots
    match:
      - "There are not enough slots available in the system"
      - "All nodes which are allocated for this job are already filled"
      - "{More processors requested than permitted|Your job has requested more processes than the ppr}"
      - "has requested a conflicting number of processes"
      - "{Cannot place all ranks on node list|Could not allocate enough resources}"
      - "claim exceeds reservation's"
      - "{not enough slots|Not enough hosts|no nodes are available for this job|Too many processes requested}"
      - "{Requested|requests} more processes than"
      - "{Unable to find|Not enough} * resources to {create resource sets|launch}"
      - "{rmaps-base:alloc-error|rmaps-base:no-available-resources}"
      - "{There are no allocated resources for the application}"
      - "Your job failed to map"
      - "{Either request fewer|requested more processes than}"
      - "{More tasks requested than|Too many tasks|too many ranks|Not enough nodes|insufficient slots|exceeds the number of slots}"
      - "{Cannot place all ranks|exceeds available resources|would result in oversubscri*}"
      - "{requested number of processes exceeds the allocated|There are no available nodes allocated}"
      - "{unable to allocate enough resources to start your application|requested number of empty hosts was not available|No slots were found in the Grid Engine|more processes than we can launch}"
    explanation: >-
      The launcher counted fewer free slots in the allocation or the host list than the ranks that
      were asked for.
    fix: >-
      Start fewer ranks, or ask for one task for each rank (--ntasks or --ntasks-per-node in Slurm,
      mpiprocs in PBS, -n in LSF). --cpus-per-task adds no slots. In a host list, write host:N or
      slots=N. For a quick test, pass --oversubscribe (Open MPI 5: --map-by :OVERSUBSCRIBE).

  - id: cpu-binding
    match:
      - any:
          - "A request was made to bind {to that would result|that would require}"
          - "{CPU binding outside of job step allocation|Unable to satisfy cpu bind request}"
          - "Open MPI tried to bind a new process, but something went wrong"
          - "{hwloc_set_cpubind returned|Failed to invoke task plugins: task_p_pre_launch|binding more processes than cpus}"
          - "{Error in setting CPU Affinity|MPIDI_CH3I_set_affinity(}"
          - "{failed to distribute tasks (bind_type|Unable to layout tasks on given cpus}"
        recoverable: true
      - "is not confined to a single NUMA node"
      - any:
          - "{requested more cpus per process|While computing bindings, we found no available cpus|No bindable objects of the specified type|An insufficient number of CPUs was found|The request to bind processes * {could not|cannot}|No objects of the specified type were found}"
          - "{MPICH_OFI_NIC_POLICY*{invalid|requires|cannot}|Unable to use a NIC_POLICY of}"
        recoverable: true
      - "{An invalid physical processor id was returned|A slot list was provided that exceeds|An attempt to set processor affinity has failed}"
    explanation: The CPU binding asked for does not fit the cores that this job has.
    fix: >-
      Pass --bind-to none (mpirun) or --cpu-bind=none (srun), or ask for more cores. When a job is
      submitted from inside another, unset the inherited SLURM_CPU_BIND variables. For MVAPICH, set
      MV2_ENABLE_AFFINITY=0.

  - id: run-as-root
    match:
      - "has detected an attempt to run as root"
      - "Running {as|at} root is * discouraged as any mistake"
      - "override this protection by adding the --allow-run-as-root"
    explanation: Open MPI's launcher refuses to run as root, which is the default in image builds.
    fix: >-
      Run as an ordinary, non-root user. Inside a container or an image build, pass
      --allow-run-as-root or set OMPI_ALLOW_RUN_AS_ROOT=1 and OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1.

  - id: launcher-option
    explains: [program-not-on-node]
    match:
      - "{mpirun|mpiexec|orterun|prterun}*: {Error: unknown option|unrecognized option}"
      - "match_arg*unrecognized argument"
      - "An unrecognized option was included on the * command line"
      - "{srun|sbatch|jsrun|aprun}: {unrecognized|invalid} option"
      - "{The mapping request contains an unrecognized|The specified mapping directive is not recognized|The map-by directive contains an unrecognized}"
      - any: ["Executable: {none|core|slot|node|socket|package|numa}<end>"]
        with: ["unable to find the specified executable"]
      - "{mpirun|mpiexec|prterun|orterun} could not find anything to do"
      - "{No executable was specified on the|number of MPI processes to launch was not specified|The specified * policy is not recognized|Conflicting directives for * policy|mapping request contains a pattern}"
      - "{has detected multiple instances of an MCA param|You have attempted to pass environment variables to Open MPI|Both TCP interface include and exclude lists}"
      - "[mpiexec@*] *{error parsing parameters|error parsing input array|no executable provided}"
    explanation: >-
      The launcher rejected its command line. Often an option belongs to another MPI's launcher.
    fix: >-
      Check `mpirun --version`. Open MPI takes -x A=1, -N 2 and --mca; MPICH, MVAPICH and Intel
      MPI take -genv A 1 and -ppn 2. Open MPI 5 needs two dashes in --bind-to and --map-by.

  - id: program-not-on-node
    match:
      - "was unable to {find the specified executable|launch the specified application as it could not}"
      - "{execvp error on file|error: execve():}"
      - "{orted|prted|hydra_pmi_proxy|hydra_bstrap_proxy}: {command not found|not found|No such file}"
      - "{could not access or execute an executable|execvp failed|HYDU_create_process*execvp}"
      - '{was not able to find the executable "orted"|The specified fork agent was not found|process starter for {OpenMPI|Open MPI|PRTE} was unable to locate}'
      - "execvp error ("
      - any: ["error: * on *: {No such file or directory|Permission denied|Exec format error}<end>"]
        regex: '^error: \S+ on \S+: '
    explanation: >-
      The program, or the launcher's own daemon, was not found or could not be executed on a node.
    fix: >-
      Give absolute paths on a file system that all nodes share. For the daemon, call mpirun by
      its absolute path or pass --prefix, since shells started over ssh do not load your modules.

  - id: ssh-failed
    match:
      - any:
          - "Host key verification failed"
          - "Permission denied ({publickey|gssapi*|password|hostbased|keyboard-interactive}"
          - "ssh: {connect to host|Could not resolve hostname}"
          - "{kex_exchange_identification|ssh_exchange_identification}:"
          - "Access denied by pam_slurm_adopt"
          - "plm_{rsh|ssh}_agent\" was set to a path"
        unless: ["{github.com|gitlab.com}"]
        without: ["Could not read from remote repository"]
    explanation: The launcher starts ranks over ssh, and could not log in to another node unattended.
    fix: >-
      Make `ssh NODE true` work without a prompt: a passwordless key in ~/.ssh/authorized_keys,
      the nodes in ~/.ssh/known_hosts, and host names that resolve. Under a scheduler, launch with
      srun or inside the allocation, which needs no ssh.

  - id: launcher-daemon-failed
    level: symptom
    follows_errors: true
    match:
      - "{ORTE|PRTE} {was unable to reliably start|has lost communication with}"
      - "{An ORTE|A PRTE} daemon has unexpectedly failed"
      - "unable to run bstrap_proxy"
      - "{error setting up the bootstrap proxies|error setting up the boostrap proxies}"
      - "{ORTE|PRTE} does not know how to route a message"
      - "{failed to start the daemons|Unable to start a daemon on the local node|tm_spawn failed|HYD_bstrap_setup}"
      - "TM (PBS / Torque) process starter failed"
      - "A daemon died unexpectedly"
      - "{No available launching agents were found|failed to receive scheduled heartbeat|was detected to be missing a daemon|A daemon failed to report back|Error in init phase, aborting|Unable to get host entry for}"
      - "[{mpiexec|proxy:*}@*] {control_cb|HYD_pmcd_*} (*): assert (!closed) failed"
    explanation: The launcher could not start, or lost, its daemon on another node.
    fix: >-
      Try `mpirun -H NODE hostname`. The same MPI must be at the same path on every node, and the
      nodes must reach each other's TCP ports (Open MPI: --mca oob_tcp_if_include; Hydra: -iface).

  - id: pmix-security
    explains: [mpi-component-missing, srun-pmi-mismatch]
    match:
      - any: ["Framework: psec", "pmix_psec_base_open failed", "PMIX ERROR: {INVALID-CREDENTIAL|PMIX_ERR_INVALID_CRED}", "psec: munge failed"]
        needs_failure: true
    explanation: >-
      The launcher's PMIx authenticates with munge, and the PMIx in this MPI was built without it.
    fix: >-
      Export PMIX_MCA_psec=native (or ^munge), or use an MPI built against the PMIx that Slurm uses.

  - id: host-file
    match:
      - "{unable to open host file|was unable to open the hostfile|error parsing hostfile|detected a parse error in the hostfile}"
      - "not present in the allocation"
      - "At least one of the requested hosts is not included in the current"
      - "{unable to open the rankfile|parse error in the rankfile|invalid syntax in the rankfile|Some of the requested {hosts|ranks} are not included|No nodes were found in the PBS_NODEFILE|More than one hostfile was passed|A relative host was specified|A hostfile was provided that contains}"
      - "{Failure getting NodeNames from hostfile|Invalid --nodefile node file|Hostlist is empty}"
    explanation: >-
      The launcher cannot use its host list: the file is missing or malformed, or names nodes
      outside this job.
    fix: >-
      Inside a job, drop --hostfile and -H and let the launcher ask the scheduler, or write the file
      from `scontrol show hostnames` or $PBS_NODEFILE. In a container, bind that file in or launch
      from outside.

  - id: session-directory
    match:
      - "{A call to mkdir was unable to create the desired directory|orte_session_dir failed|prte_session_dir failed}"
      - "{listener thread failed to start|AF_UNIX path too long}"
    explanation: >-
      The launcher cannot make its session directory or socket: TMPDIR is missing, not writable or
      too long a path on this node.
    fix: >-
      Export TMPDIR as a short, node-local, writable directory such as /tmp, and remove stale ompi.*
      and pmix* folders of yours there.

  - id: wrong-rank-count
    level: broad
    match:
      - "{requires|needs} {at least|exactly} {2|two} {ranks|processes|MPI ranks|MPI processes}"
      - "{MPI_ERR_RANK: invalid rank|MPI_ERR_ROOT: invalid root|Invalid root, error stack|Invalid rank has value}"
    explanation: >-
      The program needs a different number of ranks than it got, or addressed a rank that does not
      exist.
    fix: >-
      Print the world size. If it is 1 on every rank, the launcher belongs to another MPI than the
      library; otherwise start as many ranks as the program expects.

  - id: pmi-failed
    level: symptom
    explains: [mpi-init-failed, mpi-call-failed]
    match:
      - any: ["{PMIX ERROR|PMI ERROR|PMI2 ERROR|mpi/pmix: ERROR}:", "mpi/{pmix*|pmi2}: *{failed|timeout|unexpected contrib}", "invalid host/port description in business card"]
        needs_failure: true
        unless: ["{Error handler invoked|cmd=abort}"]
      - any: ["OPAL ERROR: * in file {pmix*|ext*}_client.c", "PMIx_Init * {failed|returned}"]
        needs_failure: true
    explanation: >-
      The ranks and their launcher failed to exchange start-up data. Their PMI or PMIx versions may
      differ, or a rank may already have died.
    fix: >-
      Rule out an earlier error on a rank. Then compare `srun --mpi=list` with `ompi_info | grep
      pmix`, and try the other protocol (--mpi=pmix, --mpi=pmi2) or this MPI's own mpirun.

  - id: conda-openssl-breaks-ssh
    explains: [ssh-failed, git-access]
    match:
      - "OpenSSL version mismatch. Built against"
      - "{ssh|scp|git-remote-https|libk5crypto.so*}: *{undefined symbol: {EVP|OPENSSL|SSL}_*|symbol EVP_*|version *OPENSSL_* not found}"
    explanation: >-
      The system's ssh or git loaded the wrong OpenSSL library (libcrypto) from LD_LIBRARY_PATH,
      usually conda's.
    fix: >-
      Take conda's lib folder, or the module that has that OpenSSL, off LD_LIBRARY_PATH, and check
      with `ssh -V`. Or install openssh in the conda environment.

  - id: mpi-differs-between-nodes
    explains: [launcher-option]
    match:
      - any: ["Open MPI detected a mismatch in versions between two processes", "{ORTE|PRTE}_ERROR_LOG: {Data unpack would read past end of buffer|Pack data mismatch} in file *{odls|plm|nidmap|oob}*", "{orted|prted}: {Error: unknown option|unrecognized option}"]
        needs_failure: true
    explanation: The nodes run different versions of Open MPI.
    fix: >-
      Compare `ssh NODE which mpirun` on every node. Call mpirun by its absolute path, which must hold
      the same installation everywhere.
