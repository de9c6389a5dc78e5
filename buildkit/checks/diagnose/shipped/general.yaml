# What any failure and any success look like, whatever the cause.
schema: 1

errors:
  # Compilers, linkers, git, pip and schedulers, which stop at their first.
  - any:
      - "{:<n>:|(<n>):} {error:|error #<n>|catastrophic error:|internal compiler error:}"
      - "{collect2|ld|ld.lld|lld|ninja|gcc|g++|c++|cc1plus|clang|clang++|configure|sbatch|salloc|qsub}: error:"
      - "{: fatal error|nvcc fatal|ptxas fatal|nvlink fatal|nvcc error|ptxas error|nvlink error}"
      - "ERROR: {No matching distribution|Could not install packages|Could not find a version}"
      - "symbol lookup error:"
  - any: ["{subprocess-exited-with-error|Command errored out with exit status}"]
  - any: ["fatal{:| :| error}"]
    regex: '(?i)(^\W*|[:)\]>|] +)fatal *:(?! *(none|no|false|\d+)?\s*($|[,(]))|fatal error'
  # Most other tools. A number after the colon is a measurement.
  - any: ["error{:| :| #<n>}"]
    recoverable: true
    # These only wrap another program's failure, and may be printed above it.
    unless: &wrappers
      - "{subprocess-exited-with-error|Command errored out with exit status|: Exited with exit code|CANCELLED AT}"
      - "{srun|slurmstepd|slurmstepd-*}: error:"
    regex: '(?i)(^\W*|[:)\]>|] +|\.cc?:\d+ +|\b(following|an|with|unknown|unexpected|critical|runtime|system|cuda|hip|[nr]ccl|mpi|ofi|internal|compiler|fatbinary|syntax|relocation|(?-i:[A-Z][A-Z\d]+(?= +ERROR:))) +)error( #[\w-]+| in .*| at .*)? *:(?! *(none|no|false|nan|[-+]?[\d.]+(e[-+]?\d+)?%?)?\s*($|[,(]))'
  # Slurm logs these and retries, so they count only at the log's end or in a run that failed.
  - any: ["{srun|slurmstepd|slurmstepd-*}: error:"]
    recoverable: true
    needs_failure: true
    unless: ["{: Exited with exit code|CANCELLED AT}"]
  - any: ["NCCL WARN"]
    recoverable: true
    with: ["{NCCL error|NCCL failure|ncclSystemError|ncclInternalError|ncclUnhandledCudaError|ncclInvalidUsage}"]
    unless: ["{falling back|Could not find a path|ignoring|deprecated}"]
  # Python and C++ exceptions.
  - any: ["*Error:", "*Exception:", "{TimeoutExpired|DistributionNotFound|what()}:"]
    regex: '(^|[\s:])[\w.]*\w(Error|Exception|Expired|NotFound):(\s|$)|^\s*(Exception|what\(\)): '
    unless: ["{CalledProcessError|ChildFailedError|ProcessRaisedException}:"]
  - any: ["{AssertionError|MemoryError|NotImplementedError}"]
    regex: '^\s*\w+$'
  - any: ["CMake Error"]
    regex: '(^|\s)CMake Error( at| in|:)'
  - any: ["{error|fatal}{ |]}", "critical{:| - }"]
    recoverable: true
    unless: *wrappers
    regex: '^\W*(\w+ +|[\w.]+:\d+ +UCX +)?(ERROR|FATAL|CRITICAL)\b(?! *[=\d])| - (ERROR|CRITICAL) - '
  - any:
      - "undefined reference to"
      - "multiple definition of"
      - "{ld|ld.bfd|ld.gold}: cannot"
      - "No rule to make target"
      - "{Assertion * failed|Assertion failed in file|UCX FATAL}"
      - "Error while loading"
      - "{Proxy tunneling failed|Unable to establish SSL connection}"
      - "{forrtl: severe|terminate called without an active|Unhandled exception|NCCL WARN Cuda failure|NCCL WARN HIP failure|Test NCCL failure|Test CUDA failure}"
      - "[{mpiexec|proxy:*}@*] HYD*): "
      - "can't open file '*': [Errno"
  - any: [": cannot ", ": No such file or directory", ": unbound variable", ": command not found", "syntax error near"]
    recoverable: true
    regex: '^(cp|mv|mkdir|tar|ln|touch): .*[Cc]annot |^(\S+: (line )?\d+|-?bash): |command not found'
    unless: ["{.bashrc|.bash_profile|/etc/profile|/etc/bashrc|terminal process group|setlocale}"]
  - any: ["[E{|<n>} *.{cpp|cc|h|hpp}:<n>]"]
    recoverable: true
  - any: ["UCX ERROR", "Lmod has detected the following error"]
    recoverable: true
  # Open MPI's daemons log these and go on, also as they shut down. If one ends the job, they say so.
  - any: ["{ORTE|PRTE|OPAL}_ERROR_LOG:"]
    recoverable: true
    without: ["{done|finished|completed|succeeded|passed|epoch|Hello}"]
  - any: ["FAIL"]
    regex: '\bFAIL\b(?!\s*[:=]\s*0\b)'
    unless: ["0 FAIL", "PASS/FAIL"]

endings:
  - any: ["FAILED: "]
    regex: '^\s*FAILED: (?!\d+\b\s*($|[,(]))'
  - any: ["{make|gmake}{|[<n>]}: * {Error <n>|Stop.}"]
    regex: '\*\*\*'
  - any:
      - "{ninja: build stopped|buildkit: * failed: }"
      - "Configuring incomplete, errors occurred"
      - "{Failed building wheel|Failed to build installable wheels|This error originates from a subprocess}"
      - "Command errored out with exit status * Check the logs"
      - "error: command * failed with exit {status|code}"
      - "srun: error: * task*: {Exited with exit code|Killed|Terminated|Aborted|Segmentation|Bus}"
      - "JOB * CANCELLED AT"
      - "BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES"
      - "detected that one or more processes exited with non-zero status"
      - "Primary job terminated normally, but"
      - "noticed that process rank"
      - "has exited due to process rank"
      - "MPI_ABORT was invoked"
      - "application called MPI_Abort"
      - "An error occurred in MPI_*"
      - "It looks like {MPI_INIT|orte_init|opal_init|pmix_init|prte_init|MPI runtime init} failed"
      - "{Abort(*) on node|MPICH ERROR [Rank}"
      - "{ChildFailedError|failed (exitcode:|CalledProcessError:}"
      - "[{mpiexec|proxy:*}@*] *{error waiting for|callback returned error|check exit codes error|poll for event error}"
      - "{was unable to start the specified application|No processes were launched}"
      - "exited on signal <n>"
      - "{MPT ERROR:|caused collective abort|internal ABORT - process|forrtl: error (<n>)|noticed that the job aborted}"
      - "{ProcessExitedException|ProcessRaisedException|metadata-generation-failed|legacy-install-failure}"
      - "exits with return code = {-<n>|<n>}"
      - "{job is now going to abort|MPI job will now abort|job will now abort}"
      - "Fatal error in {MPI|PMPI|internal}_*"
      - "rank <n> died from signal"
      - "{Aborted|Segmentation fault|Bus error|Illegal instruction} (core dumped)"
      - "terminate called {after throwing|without an active}"
      - "=>> PBS: job killed"
      - "{Sorry! You were supposed to get help|Local abort before MPI_INIT}"
      - "{Application launch failed|MPI process (rank: <n>) terminated}"
      - "{Process received signal|==== backtrace|Fatal Python error:|Error handler invoked: status}"
      - "{error|errors} detected in the compilation of"
      - "compilation terminated."
      - "{Exited with signal termination|Aborted by PBS Server|YOUR APPLICATION TERMINATED WITH}"
      - "MPI process (rank: * exited with status"
      - "{State: |State=|JobState=}{FAILED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL}"
  - any: ["Job step aborted", "STEP * CANCELLED AT"]
  - any: ["NCCL INFO {init|group}.cc:<n> -> <n> [Async thread]", "NCCL failure *:<n> '"]
    in_warnings: true
  - any:
      - "{Exited with exit code|exited with code|returned non-zero exit status} <n>"
      - "{finished with status|exit with status code|exit status:|exit code:|exit_status =} <n>"
      - "{exit|Exit_status}=<n>"
    unless: ["{code|code:|status|status:|exit_status =} 0", "{exit|exit_status}=0", "│ exit code"]

wrappers:
  # pip prints these above the output that it held back.
  - "{subprocess-exited-with-error|Command errored out with exit status}"
  - "{ld returned <n> exit status|linker command failed|frontend command failed}"
  - "CMake Error at *_generated_*.cmake:"
  - "RuntimeError: Error {compiling objects for extension|building extension '*'}"
  - "ERROR: {Could not build wheels|Failed to build|Failed cleaning build dir}"

shutdown:
  - "{Connection reset by peer|Connection closed by peer|Connection closed by remote peer|Broken pipe}"
  - "{failed to recv, got 0 bytes|Endpoint timeout|Failed to destroy CXI Service|driver shutting down}"
  - "{PMIX ERROR:|Job step aborted|STEP * CANCELLED AT}"

installs:
  - any: ["Successfully installed{ | * }torch-<n>", "Finished processing dependencies for torch=="]
  - any: ["Running setup.py install for * done"]
  - any: ["adding 'torch-*.dist-info/RECORD'"]

successes:
  - any:
      - "Successfully built{ | * }torch"
      - "Finished processing dependencies for"
      - "adding '*.dist-info/RECORD'"
      - "all {checks|tests|ranks} passed"
      - "State: COMPLETED"
      - "Successfully completed."
      - "{build|job|run|training|test} {completed|finished} successfully"
      - "{training complete|smoke test passed|build succeeded|Out of bounds values : 0 OK}"
      - "{ExitCode=0:0|COMPLETED 0:0|status=0|exited with {code|status} 0}"
      - "{exit|exit_status|rc}=0"
      - "{finished with status|exit status|exit status:|exit code|exit code:|exit_status =} 0"
      - "{training|run|job|benchmark|build|installation} {succeeded|successful}"
      - "{completed|finished} {without errors|with no errors|normally}"
      - "{training finished|finished training|training completed|training done|100% tests passed}"
      - "{exit code|exit_code|exitcode|return code|returncode|status}{=| = |: }0<end>"
      - "{Build complete:|Successfully tagged|Avg bus bandwidth|exits successfully}"
      - "{Training is complete|Training done|`Trainer.fit` stopped:|Finished successfully|Normal termination|Local worker group finished (SUCCEEDED)}"
  - any: ["{allreduce|all_reduce|ranks|result|check|test|sum}{ | * |:* }{OK|correct}"]
    unless: ["not {OK|correct}"]
  - any: ["OK<end>", "OK (skipped="]
    regex: '^OK\b'
  - any: ["{PASS|PASSED}"]
    regex: '\bPASS(ED)?\b|\d passed\b'
    unless: ["{FAIL|FAILED}"]

milestones:
  - "Install the project..."
  # An older CMake also says this after an error that left them useless.
  - any: ["Build files have been written to"]
    without: ["CMake Error"]

progress:
  - any:
      - "{epoch|step|iter|iteration|batch}{ |: |=| [|: [}<n>"
      - "loss{ |: |=| = |:|': |\": }<n>"
      - "{it/s|s/it|img/s|samples/s|tokens/s|MB/s|GB/s|busbw|# Size}"
      - "Hello{ |,}*{of|size} <n>"
      - "{allreduce|all_reduce}{ |:}*{done|complete|completed|result|sum|got|took|tensor}"
      - "rank*{has data|tensor(|done|finished}"
      - "rank <n>{ of | out of |/}<n>"
      - "{train_loss|val_loss|train loss|val loss|throughput}"
      - "{saved|saving|wrote}{ | * }{checkpoint|model|results}"
      - "{accuracy|acc}{ |: |=| = }<n>"
    unless: &trouble ["{failed|error:|abort|aborting|starting|nan|timeout|waiting|File \"|MPI_*|NCCL WARN}"]
  # A parallel build finishes its other jobs after one has failed, so these cancel no firm cause.
  - any:
      - "{Building * object|Built target|-- Installing:|-- Up-to-date:|-- Configuring done}"
      - "{Successfully installed|Requirement already satisfied|Build complete:}"
      - "Submodule path * checked out"
    unless: *trouble
    recoverable: true
    without: ["{make|gmake}{|[<n>]}: * Error <n>"]

harmless:
  - "{(ignored)|error ignored|: ignored.|, ignoring<end>|, ignoring.|, ignored<end>}"
  - "-- {Performing Test|Looking for|Checking for|Check for|Check size of}"
  - "checking {for|whether|if} *... "
  # setup.py asks git for a version, also in a tree that came from an archive.
  - "fatal: {not a git repository (or any|no tag exactly matches|No names found|No tags can describe}"
  - "pip's dependency resolver does not currently take into account"
  - "There was an error {checking the latest version of pip|initializing an OpenFabrics device}"
  - "Error in initializing MVAPICH* ptmalloc"
  - "{more process has|more processes have} sent help message"
  - "NCCL INFO"
  - "{pyxis: [INFO]|End of error message}"
  - "going to /tmp instead"
  - "{Detected zonesort setup failure|_is_a_lwp}"
  - "{continuing without|continuing anyway}"
  - "{Nonfatal|non-fatal|not fatal|safely ignore|safely be ignored}"
  - "{UCX_ERROR_SIGNALS|memory limit at some point}"
  # DeepSpeed tries to link these whenever it is imported.
  - "{cannot find -laio|compiler_compat/ld: cannot find -lcufile|compiler_compat/ld: *libcufile.so}"
  - "{XFAIL|SKIPPED [|... skipped|expected failure}"
  - "ccache: {error|warning}: * {stats|statistics}"
  - "UCX {DEBUG|DIAG|TRACE|INFO}"
  - "libfabric:*<{info|debug|trace}>"
  # libfabric tries each provider in turn, and most have no device.
  - "fi_getinfo: provider * returned"
  - "Could not load dynamic library"
  - "Unable to register {cuDNN|cuFFT|cuBLAS} factory"
  - "Failed to load image Python extension"
  - "error: unsupported option '-print-multi*"
  - "tput: No value for"
  - "{debconf|update-alternatives|dpkg-preconfigure}:"
  - "ORTE_ERROR_LOG: Data unpack would read past end of buffer in file *show_help.c"
  - "OSC UCX component priority set inside component query failed"
  - "{gds_ds12_lock_pthread.c|[LOG_CAT_ML]|[LOG_CAT_SBGP]}"
  - "{spank: * Plugin file not found|ioctl(TIOCGWINSZ)|Unable to create TMPDIR|Setting TMPDIR to}"
  - "slurmstepd: error: {*acct_gather*|Unable to send task exit|*_cgroup_procs_check|Cannot get cgroup accounting}"
  - "{falling back to|falls back to|will fall back} {tcp|sockets|socket|host|the default|default|cpu|gloo|slow*}"
  - "{failed call to cuInit|TF-TRT Warning|computation placer already registered}"
  - "{df|du}: *.triton/autotune"
  - "Error while loading conda entry point"
  - "{ERROR conda.notices|Failed to compute shorthash}"
  - "client socket has failed to connect to * Address family not supported"
  - "{amdgpu.ids|libtinfo.so*: no version information}"
  - "{ignore line:|Authorization required, but no authorization protocol}"
  - "fatal: {ambiguous argument 'HEAD'|not a git repository:}"
  # Slurm's trouble with its own accounting groups; the job runs all the same.
  - "error: {task/cgroup|jobacct_gather/cgroup|xcgroup_*|common_cgroup_*|_cgroup_*}:"
