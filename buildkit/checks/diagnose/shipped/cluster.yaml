# Schedulers, modules, and the limits of a node or a file system.
schema: 1
rules:
  - id: disk-space
    explains: [assembler-too-old, submodules-missing, write-failed]
    match:
      - any: ["{Disk quota exceeded|No space left on device|quota exceeded}"]
        unless: ["{no quota exceeded|inotify|shmget|semget|OFI|fi_*|cxil_*}"]
      - any: ["{Errno 28|Errno 122|ENOSPC|EDQUOT}"]
        needs_failure: true
      - "NoSpaceLeftError"
      - "{over quota|quota reached|file quota exceeded|out of disk space|not enough disk space|insufficient disk space}"
      - "{Disc quota exceeded|No space left<end>|not enough free space|Not enough free disk space}"
      - any:
          - "{database or disk is full|There is not enough space on the disk}"
        needs_failure: true
    explanation: >-
      A file system is full or over quota, in bytes or in files. It is often the home directory,
      or a small /tmp that compilers write to.
    fix: >-
      Check `df -h`, `df -i` and your quota (`quota -s`, `lfs quota`) for the path named here. Free
      some space (`pip cache purge`, `conda clean --all`), or move the source, the environment and
      the caches to scratch. The variables that move them are TMPDIR, PIP_CACHE_DIR,
      CONDA_PKGS_DIRS, CCACHE_DIR, APPTAINER_TMPDIR and APPTAINER_CACHEDIR.

  - id: time-limit
    follows_errors: true
    outcome: cut off
    match:
      - "DUE TO TIME LIMIT"
      - "{job killed: walltime|walltime * exceeded limit}"
      - "{TERM_RUNLIMIT:|TERM_RUNLIMIT<end>|State: TIMEOUT|has exceeded its time limit}"
      - "exceeded hard wallclock time"
      - "job.exception*type=timeout"
      - "{Exit_status = -29|Exit_status=-29|exceeded its walltime|walltime limit exceeded|Job exceeded its time limit}"
      - any: ["TIMEOUT"]
        regex: '^\s*\d+\S*[\s|].*[\s|]TIMEOUT([\s|]|$)|(Job)?State ?[=:] ?TIMEOUT'
      - "{job exceeded its wallclock|wallclock limit exceeded}"
      - "{reached|exceeded|hit} {its|the} {wall time|walltime|wall-clock|wall clock} limit"
      - "{Time limit exhausted|Reason=TimeLimit|TIME LIMIT REACHED|resource allocation expired|h_rt limit}"
      - "exceeded {wallclock|walltime|wall time|wall-clock} limit"
      - "time limit for job execution has been reached"
      - "{TERM_DEADLINE|TERM_WINDOW|DUE TO DEADLINE|State: DEADLINE|JOB_EXEC_KILL_WALLTIME}"
    explanation: The job reached its time limit, and the scheduler ended it.
    fix: >-
      Ask for more wall time (--time in Slurm, -l walltime in PBS, -W in LSF) and submit again; you
      may need a queue with a longer limit. A build resumes if it keeps its build directory. To
      shorten it, raise MAX_JOBS, set BUILD_TEST=0 or list fewer GPU architectures. For training,
      save checkpoints. If the output stopped long before the limit, look for a hang first.

  - id: cpu-time-limit
    outcome: cut off
    match:
      - "{CPU time limit exceeded|TERM_CPULIMIT|job killed: cput}"
    explanation: The process exceeded its limit on CPU time. Login nodes often set such a limit.
    fix: Run it in a job on a compute node. `ulimit -t` shows the limit.

  - id: job-out-of-memory
    match:
      - "{oom-kill|oom_kill} event*"
      - "{Exceeded job memory limit|exceeded memory limit|TERM_MEMLIMIT|TERM_SWAP|State: OUT_OF_MEMORY|OOMKilled}"
      - "{task|tasks} *: Out Of Memory"
      - "job killed: {mem|vmem|pmem}"
      - "{Out of memory: Kill*|Memory cgroup out of memory|Cgroup mem* limit exceeded}"
      - "DefaultCPUAllocator: {can't allocate|not enough} memory"
      - any: ["std::bad_alloc", "[Errno 12] Cannot allocate memory"]
        level: broad
        needs_failure: true
      - "{Exceeded step memory limit|oom-killer|have been OOM Killed|cgroup/OOM|exceeds job hard limit}"
      - "DataLoader worker (pid *) is killed by signal: Killed"
      - any: ["{OUT_OF_MEMORY|OUT_OF_ME+}"]
        regex: '(^|[\s|=])OUT_OF_ME'
      - any: ["Unable to allocate * for an array", "MemoryError<end>"]
        level: broad
      - "{Exit_status = -27|Exit_status=-27|Exit_status = -26|Exit_status=-26|exceeded virtual memory limit|exceeded real memory limit|OOM killer terminated this process}"
    explanation: The job ran out of host memory.
    fix: >-
      Ask for more memory (--mem in Slurm, -l mem in PBS, -M in LSF), or run fewer ranks or
      DataLoader workers on each node; for a build, lower MAX_JOBS.

  - id: killed
    level: symptom
    match:
      - "{signal 9|signal: 9|SIGKILL}"
      - any: ["Killed"]
        regex: '^\s*Killed\s*$|\d+ Killed\b|tasks? [\d,-]+: Killed'
      - "{exitcode: -9|exitcode : -9|exit code -9|return code = -9|EXIT CODE: 9}"
      - "{exit code|exit code:|exit status|exit status:|status code|exited with code|exited with status} 137"
    explanation: >-
      The process was killed from outside, most often by the kernel for running out of memory.
    fix: >-
      Check with `sacct -j JOB -o State,MaxRSS` or `dmesg`. Ask for more memory, or lower MAX_JOBS
      or the number of ranks and workers on each node.

  - id: job-preempted
    outcome: cut off
    match:
      - "DUE TO {PREEMPTION|JOB REQUEUE}"
      - "TERM_PREEMPT"
      - "{State: PREEMPTED|JobState=PREEMPTED|TERM_REQUEUE_RC|TERM_RC:}"
    explanation: The scheduler took the nodes back, usually for a job of higher priority.
    fix: Submit again, with --requeue or in a partition or QOS without preemption.

  - id: node-failure
    match:
      - "{DUE TO NODE FAILURE|Node failure on|State: NODE_FAIL|{State|JobState}={NODE_FAIL|BOOT_FAIL}}"
      - "{TERM_ZOMBIE|TERM_REMOVE_HUNG_JOB|TERM_PRE_EXEC_FAIL|TERM_CSM_ALLOC|Prolog hung on node|Job prolog failed|Nodes * are still not ready}"
      - "{job killed: node|sister could not communicate|ec_node_failed|ec_node_unavailable}"
    explanation: A node of the job failed; the job is not at fault.
    fix: Submit again without that node (--exclude), and tell the administrators if it recurs.

  - id: job-cancelled
    level: symptom
    outcome: cut off
    match:
      - any: ["JOB <n> ON * CANCELLED AT"]
        unless: ["DUE TO"]
      - "{TERM_OWNER|TERM_ADMIN|srun: Force Terminated job}"
      - "{TERM_FORCE_OWNER|TERM_FORCE_ADMIN|TERM_BUCKET_KILL|TERM_EXTERNAL_SIGNAL|TERM_ORPHAN_SYSTEM|Job deleted at request of}"
    explanation: The job was cancelled, by its owner, an administrator or a script.
    fix: >-
      `sacct -j JOB -o State%30` shows who cancelled it. Submit it again.

  - id: interrupted
    level: symptom
    outcome: cut off
    match:
      - "{interrupted by user|Terminated signal terminated program|died due to signal 15}"
      - any: ["KeyboardInterrupt"]
        regex: '^\s*KeyboardInterrupt$'
      - "{Sending Ctrl-C to processes|SignalException: Process|ctrl-c again within|forwarding signal <n> to job}"
      - "{User defined signal 2|Received <n> death signal|process killed (SIGTERM)}"
      - "srun: {Cancelled pending job step|interrupt (one more|sending Ctrl-C}"
      - "ERROR: Operation cancelled by user"
    explanation: >-
      The run was stopped by a signal: Ctrl-C, a closed terminal, or a scheduler ending the job,
      often at its time limit.
    fix: >-
      If you did not stop it, look up the job's state (`sacct -j JOB`) and ask for more wall time.
      Run it again: a build resumes in the same build directory.

  - id: scheduler-account
    match:
      - "Invalid account or account/partition combination"
      - "{Invalid qos specification|AssocGrpCPUMinutesLimit|AssocGrpBillingMinutes|AssocGrpGRESMinutes}"
      - "{sbatch|salloc|srun|qsub}: *{must specify|specify a valid|No valid|Invalid|Unknown} *{account|project|allocation}"
      - "{qsub: Unauthorized Request|User cannot use the queue|User's group not permitted to use this partition}"
      - "{Access to queue is denied|Bad UID for job execution|Bad GID for job execution|Invalid wckey specification|breached requested QOS usage threshold|Access denied to requested reservation}"
      - "{Batch job submission failed|Unable to allocate resources}: {Access/permission denied|Invalid user id}"
    explanation: >-
      The scheduler refused the job's account or QOS, or the account has used up its allocation.
    fix: >-
      Name a project that you belong to (--account in Slurm, -A in PBS, -P in LSF). `sacctmgr show
      assoc user=$USER` lists your accounts, partitions and QOS.

  - id: scheduler-partition
    match:
      - "{invalid partition specified|Invalid partition name specified|No partition specified or system default}"
      - "{qsub: Unknown queue|No such queue|No default queue specified}"
      - "{Queue is not enabled|Queue is currently not available|Queue has been closed|Required partition not available|Requested nodes not in this partition}"
    explanation: The partition or queue does not exist here, or none was named.
    fix: Choose one from `sinfo -s`, `qstat -Q` or `bqueues`, and pass it with --partition or -q.

  - id: scheduler-request
    match:
      - "{Requested node configuration is not available|Invalid generic resource (gres) specification|Invalid Trackable RESource}"
      - "{Requested time limit is invalid|Memory specification can not be satisfied|Node count specification invalid}"
      - "{Job violates accounting/QOS policy|Job violates queue and/or server resource limits|Job exceeds queue resource limits}"
      - "{sbatch|salloc|srun}: error: {QOSM*|AssocM*|Invalid feature specification}"
      - "qsub: would exceed"
      - any:
          - "{Batch job submission failed|Unable to allocate resources|Unable to create step for job|Job not submitted}"
        level: broad
      - "{Requested partition configuration not available|Invalid GRES specification|Requested GRES option unsupported}"
      - "{Job request does not match any supported policy|Invalid node name specified}"
      - "{Can Never Run|Cannot exceed queue's hard limit|Too many processors requested}"
      - "qsub: Job rejected by all possible destinations"
      - "Step requested GRES * not found in the job"
      - "{Memory required by task is not available|{Task count|CPU count|Task distribution} specification invalid|Requested reservation {is invalid|not usable now}|Job size specification needs|Invalid license specification|Job dependency problem}"
      - "qsub: {Maximum number of jobs|Resource limit exceeds|Queue does not allow|Invalid Job Dependency|Insufficient amount of resource}"
      - "{Step limit reached for this job|Insufficient GRES available in allocation|Time limit specification required|Requested more tasks than available processors|Cannot request more threads per core}"
      - "qsub: {Array job exceeds|request rejected as filter hook}"
      - "CPU count per node can not be satisfied"
    explanation: >-
      The scheduler refused the request. Usually no node has what it asks for, or it exceeds a limit
      of the partition or QOS.
    fix: >-
      Compare the nodes, GPUs, memory and time that you asked for with `sinfo -o "%P %l %c %m %G"`
      and `sacctmgr show qos` (PBS: `qstat -Qf`; LSF: `bqueues -l`). Ask for less, or choose another
      partition.

  - id: scheduler-unreachable
    match:
      - any:
          - "{Unable to contact slurm controller|Socket timed out on send/recv operation}"
          - "{qsub: cannot connect to server|LSF is down|batch system daemon not responding}"
        needs_failure: true
      - any: ["{Invalid job credential|Job credential expired|Expired credential|Credential replayed|Munge decode failed|Zero Bytes were transmitted or received}"]
        needs_failure: true
      - any:
          - "{Incompatible versions of client and server code|Protocol authentication error|Slurm backup controller in standby mode|Could not connect to batch server|trqauthd unable to authenticate|Failed in an LSF library call}"
        needs_failure: true
    explanation: >-
      The scheduler did not answer, or its daemons rejected each other's credentials.
    fix: >-
      Run `scontrol ping` and try again later. Check `squeue --me` first, because the job may have
      been queued anyway. If the message names a credential, ask the administrators to check munge
      and the nodes' clocks.

  - id: module-missing
    match:
      - any:
          - "The following module(s) are unknown"
          - "Unable to locate a modulefile for"
          - "exist but cannot be loaded as"
          - "{These module(s) or extension(s) exist|Lmod has detected the following error: Unable to load}"
        recoverable: true
      - any: ["Unable to find:"]
        with: ["Lmod has detected"]
        recoverable: true
    explanation: >-
      The module does not exist under that name and version here, or is hidden until its compiler
      or MPI module is loaded.
    fix: >-
      Look it up with `module spider NAME` or `module avail NAME`, and load what it needs first.
      Private modules need `module use DIR`; a stale cache needs `module --ignore_cache load`.

  - id: module-conflict
    match:
      - any:
          - "{Cannot load module * because these module(s) are loaded|Cannot load module * without these}"
          - "cannot be loaded due to {a conflict|missing prereq}"
          - "{conflicts with the currently loaded module|You can only have one * module}"
        recoverable: true
      # Environment Modules 4 gives this as a warning, and does not load the module.
      - any: ["cannot be loaded due to {a conflict|missing prereq}"]
        in_warnings: true
        needs_failure: true
    explanation: The module conflicts with one that is loaded, or needs another one first.
    fix: Start from `module purge` (or `module reset`), and load the compiler, then MPI, then the rest.

  - id: module-command-missing
    match:
      - any:
          - "module: {command not found|not found}"
        unless: ["{.bashrc|.bash_profile|/etc/profile|/etc/bashrc}"]
        recoverable: true
    explanation: >-
      The `module` command is not defined in this shell. Cron, plain sh and non-login shells do not
      load it.
    fix: >-
      Start the script with `#!/bin/bash -l`, or source the module system's init file, such as
      /etc/profile.d/modules.sh or $LMOD_PKG/init/bash.

  - id: conda-not-initialised
    match:
      - "{Run 'conda init' before|has not been properly configured to use 'conda activate'}"
      - any: ["conda: command not found", "activate: No such file or directory"]
        unless: ["{.bashrc|.bash_profile}"]
        needs_failure: true
    explanation: >-
      The environment was not activated. `conda activate` is a shell function, which a batch script
      does not inherit.
    fix: >-
      Load conda's module or `source CONDA_ROOT/etc/profile.d/conda.sh` before `conda activate`. For
      a venv, check the path of its bin/activate on this node.

  - id: dos-line-endings
    match:
      - "{script contains DOS line breaks|script is written in DOS/Windows text format}"
      - "{^M: bad interpreter|\\r': command not found|\\r': No such file}"
    explanation: The script has Windows line endings.
    fix: Convert it with dos2unix, and set git's core.autocrlf to input.

  - id: process-limit
    match:
      - any:
          - "{fork|vfork|posix_spawn|pthread_create}*Resource temporarily unavailable"
          - "{TERM_PROCESSLIMIT|TERM_THREADLIMIT|Thread creation failed|can't start new thread|unable to create thread}"
        needs_failure: true
      - any:
          - "system limit {exceeded on|on} number of {children|processes}"
        needs_failure: true
    explanation: The limit on processes and threads was reached. It is often low on login nodes.
    fix: >-
      Use a compute node, lower MAX_JOBS, and set OMP_NUM_THREADS and OPENBLAS_NUM_THREADS to a
      small number. `ulimit -u` shows the limit.

  - id: open-file-limit
    match:
      - any:
          - "{Too many open files|received 0 items of ancdata}"
        recoverable: true
      - any:
          - "system limit {exceeded on|on} number of {network connections|pipes|files|open}"
        recoverable: true
    explanation: The limit on open files was reached.
    fix: Raise it with `ulimit -n "$(ulimit -Hn)"` in the job script, or use fewer workers.

  - id: file-system-fault
    level: broad
    match:
      - "{Stale file handle|Stale NFS file handle|Cannot send after transport endpoint shutdown|Transport endpoint is not connected}"
      - "{[Errno 5] Input/output error|Remote I/O error}"
      - any: ["Device or resource busy: *.nfs*"]
        needs_failure: true
    explanation: >-
      The shared file system failed a request, or another node replaced a file that was in use.
    fix: >-
      Try again. Give each rank its own cache folder (TRITON_CACHE_DIR, TORCH_EXTENSIONS_DIR) on a
      node-local disk, and tell the administrators if it recurs.

  - id: permission-denied
    level: broad
    match:
      - any: ["{Permission denied|Read-only file system}"]
        needs_failure: true
        regex: '(?i)error|fatal|cannot|: Permission denied$'
    explanation: >-
      You lack permission to read, write or execute the path named here, or its file system is
      read-only.
    fix: >-
      Check it with `ls -ld`, and use a directory of your own. Container images are read-only, and
      some sites mount home or software directories read-only on compute nodes.

  - id: command-not-found
    level: broad
    match:
      - any: [": command not found"]
        unless: ["{.bashrc|.bash_profile|/etc/profile|/etc/bashrc|git: command}"]
        needs_failure: true
      - any: [": not found"]
        regex: 'sh: (line )?\d+: \S+: not found'
    explanation: The program named here is not on PATH.
    fix: Load its module or activate its environment in the job script itself, or give its full path.

  - id: step-options
    match:
      - "{{cpus-per-task|cpus_per_task} set by two different environment variables|SLURM_MEM_PER_NODE are mutually exclusive}"
      - "{Invalid --distribution specification|--ntasks-per-gpu is mutually exclusive with}"
    explanation: >-
      srun's options and the SLURM_ variables that it inherited, often from another job, contradict
      each other.
    fix: >-
      Give srun --cpus-per-task or --mem itself, or unset SLURM_CPUS_PER_TASK, SLURM_TRES_PER_TASK and
      the SLURM_MEM_PER_ variables. Submit from a login shell, not from inside a job.

  - id: path-missing
    level: broad
    match:
      - "{TERM_CWD_NOTEXIST|getcwd() failed|Could not open requirements file|sbatch: error: Unable to open file}"
      - "{Could not open stdout file|Could not open stderr file|does not appear to be a Python project}"
      - "{Neither 'setup.py' nor 'pyproject.toml' found|bad interpreter: No such file}"
      - "can't open file '*': [Errno 2]"
      - any: ["{FileNotFoundError|NotADirectoryError|OSError|IOError|error}: [Errno {2|20}]"]
      - any: [": cd: *: No such file or directory", "couldn't chdir to", "could not access the working directory"]
        needs_failure: true
      - any: [": No such file or directory<end>"]
        regex: '^(\S+: line \d+|-?bash): '
        unless: ["{.bashrc|.bash_profile|/etc/profile|/etc/bashrc}"]
        needs_failure: true
      - "does not appear to contain CMakeLists.txt"
    explanation: The file, folder or program named here does not exist on this node.
    fix: >-
      Check the path and the working directory. In a job, use absolute paths on a file system that
      the compute nodes mount, and create the output folder first. If a venv was moved, create it
      again.

  - id: command-too-long
    match:
      - any: ["Argument list too long"]
        needs_failure: true
    explanation: A command and its environment together are larger than the kernel allows.
    fix: >-
      Build in a shorter path with fewer modules loaded, and remove duplicates from CPATH and
      LIBRARY_PATH. If linking failed, pass -DCMAKE_NINJA_FORCE_RESPONSE_FILE=ON.

  - id: write-failed
    level: broad
    match:
      - "{Could not open output file|Could not write file|Could not write to file|error writing to|IO failure on output stream}"
      - "{can't write <n> bytes to section|fatal error: error closing|cannot create temp file for here-document|ptxas fatal*writing file}"
      - "{No usable temporary directory found|Cannot create temporary file in|unable to make temporary file|File size limit exceeded}"
      - "{PytorchStreamWriter failed writing file|unexpected pos <n> vs <n>|error while writing|Failed to write to output filesystem}"
      - "{fatal: write error|fatal: cannot write|unable to write new index file|error: unable to write file}"
    explanation: >-
      A file could not be written. Its folder is full, over quota, missing or read-only on this node.
    fix: >-
      Check that folder with `df -h`, `df -i` and your quota, and `ulimit -f`. For a temporary file,
      point TMPDIR at a folder that exists and has room, such as one on scratch.

  - id: cross-device-rename
    match:
      - any: ["Invalid cross-device link"]
        needs_failure: true
    explanation: >-
      A file was renamed or hard-linked from one file system to another, which the kernel refuses.
    fix: >-
      Put TMPDIR, pip's cache (PIP_CACHE_DIR) and the build folder on the same file system, or pass
      pip --no-cache-dir.

  - id: job-expired
    match:
      - "Unable to {create step|confirm allocation} for job *{Invalid job id|already completing}"
      - "{Slurm job <n> has expired|Expired or invalid job <n>}"
    explanation: SLURM_JOB_ID names a job that has ended.
    fix: Leave that job's shell, or `unset SLURM_JOB_ID SLURM_JOBID`, and ask for a new allocation.

  - id: nodes-unavailable
    match:
      - any: ["{Required node not available|ReqNodeNotAvail|Job can not start due to maintenance reservation}"]
        needs_failure: true
    explanation: The requested nodes are down, drained or reserved, for example for maintenance.
    fix: >-
      Check `sinfo -R` and `scontrol show reservation`. Ask for other nodes, or for a time limit
      that ends before the reservation starts.

  - id: not-a-batch-script
    match:
      - "{This does not look like a batch script|Batch script is empty|Batch script contains only whitespace|The Slurm controller does not allow scripts that}"
    explanation: >-
      sbatch was given a file that is empty or does not start with #!.
    fix: >-
      Make `#!/bin/bash -l` the file's very first line, with no byte-order mark, or use `sbatch
      --wrap`.

  - id: file-locks-unsupported
    match:
      - any: ["{No locks available|flock failed|flock*Function not implemented|Function not implemented: '*.lock'|does not appear to support flock}", "{unable to lock file, errno = {37|38|524}|File locking failed in ADIOI_|file locking disabled on this file system}"]
        needs_failure: true
      - any: ["[Errno {38|524}]"]
        with: ["{fcntl.flock|fcntl.lockf}"]
    explanation: >-
      This file system does not support file locks. Lustre needs the flock mount option for them,
      and NFS needs lockd.
    fix: >-
      Move the file or cache to a file system with locks, such as a node-local disk. For HDF5, export
      HDF5_USE_FILE_LOCKING=FALSE.

  - id: clock-skew
    level: broad
    match:
      - "manifest 'build.ninja' still dirty after"
    explanation: >-
      Ninja keeps regenerating its build files. Either the file server's clock differs from this
      node's, or a file that CMake depends on is missing.
    fix: Run `ninja -d explain` to see the file, and `touch` it or build on a node-local disk.

  - id: file-in-use
    match:
      - any: ["Text file busy"]
        needs_failure: true
    explanation: A program was being written while another process ran it.
    fix: Do not rebuild or reinstall what running jobs use, and give each job its own build folder.

  - id: scheduler-closed
    match:
      - "{System submissions disabled|Partition in DOWN state|Unable to create job record, try again}"
      - "{I/O error writing script/environment to file|Slurm internal error, contact system administrator|Slurm temporarily unable to accept job}"
    explanation: The scheduler cannot accept jobs at the moment. The fault is not in the job.
    fix: >-
      Check `sinfo -s` and the site's notices, and submit again later. If it lasts, tell the
      administrators.

  - id: node-cannot-start-job
    match:
      - any:
          - "Slurmd could not {create a batch|chown or chmod a batch|set up environment|set UID or GID|spawn I/O thread|fork job|connect IO}"
          - "{User not found on host|Group ID not found on host|Job epilog failed}"
          - "error: {container_g_{join|create}*|container_p_{join|create}*|job_container*|switch_g_job_*|job_manager: exiting abnormally}"
          - "{spank: required plugin * failed|Failed to invoke spank plugin stack|Plugin initialization failed}"
        needs_failure: true
    explanation: Slurm's daemon on a compute node could not start or finish the job.
    fix: >-
      Submit again without that node (--exclude). If it happens again, send the administrators the
      job id.

  - id: scheduler-syntax
    match:
      - "{sbatch|salloc|srun}: error: {invalid number of {tasks|nodes|cpus}|Invalid --{time|mem|gres|array|signal|begin|mail-type} specification|Invalid node list|Invalid numeric value|Invalid directive found in batch script}"
      - "{is not a valid node count|error: invalid node count}"
      - "{Invalid job array specification|Duplicate generic resource (gres) specification|Invalid time-min specification|Bad resource requirement syntax}"
      - "qsub: {*cannot be used with \"select\"|Resource invalid in|Cannot have \"place\" without|node(s) specification error|Mutually exclusive values}"
      - "qsub: {Illegal attribute or resource value|Illegal value for|illegal -* value|directive error|Unknown resource}"
    explanation: The scheduler did not understand an option or a directive of this job.
    fix: >-
      Check the option named here against the site's example scripts. Slurm, PBS Pro (-l select=)
      and Torque (-l nodes=) each have their own syntax, and a shell variable is not expanded in a
      directive.

  - id: scheduler-not-configured
    match:
      - "{s_p_parse_file: {unable to|file * is empty}|Unable to process configuration file|Could not establish a configuration source}"
      - any: ["{Can't find an address, check slurm.conf|Parse error in file *slurm.conf|pbsconf error|Unable to open */lsf.conf}"]
        needs_failure: true
    explanation: The scheduler's configuration file is missing or unusable on this host.
    fix: >-
      Submit from a login node of the cluster, outside any container, with the scheduler's module
      loaded. Check SLURM_CONF (PBS_CONF_FILE, LSF_ENVDIR).
