# buildkit's own errors. tests/diagnose/test_own_errors.py checks that none is missing.
schema: 1
rules:
  - id: buildkit-error
    match:
      - &fix
        any: ["fix: "]
        regex: '^fix: '
        with: ["error: "]
        without: ["When that is fixed, run", "To go on afterwards:"]
      # A step that failed also quotes the line that shows why, and a rule for that says more.
      - {<<: *fix, without: [], level: broad}
    explanation: "buildkit stopped:"
    fix: Follow the `fix:` line.

  - id: buildkit-refused
    explains: [pip-no-version]
    match:
      - any: ["buildkit: "]
        regex: '^(\w+Error: )?buildkit: (?!\w+ (failed|not tested|interrupted): )'
        recoverable: true
    explanation: buildkit stopped. The marked line gives the reason.
    fix: Do what that line says. To check the whole site, run `buildkit doctor`.

  - id: torch-replaced
    match: ["buildkit: * has its own torch, which hides"]
    explanation: >-
      pip installed another torch into this venv, and Python imports that one instead of the
      build's.
    fix: Run the `pip uninstall` command in the message.

  - id: rank-cannot-start
    match:
      - "{error: a rank on * cannot start:|buildkit could not confine this rank}"
    explanation: buildkit could not start this rank on its node. The marked line gives the reason.
    fix: >-
      Check launch.launcher in the manifest, and the hosts and ranks that you asked for. Then run
      `buildkit doctor` inside a job.

  - id: proof-not-possible
    match:
      - "{The site has GPUs, and none is in reach here|needs an allocation, and this shell is not in one}"
      - "The ranks on * see no GPU"
    explanation: >-
      The two-rank test of the build could not run, because this shell or job has no GPU or no
      allocation.
    fix: Run `buildkit smoke` in a job on GPU nodes.

  - id: extra-needs-check
    match: ["has no module at its top to import, so it needs a `check`"]
    explanation: This extra package has no top-level module to import, so buildkit cannot test it.
    fix: Give the extra a `check` in the manifest.

  - id: backend-for-another-torch
    explains: [mpi-not-built-in]
    match:
      - any: ["torch-mpi-backend was built for"]
        in_warnings: true
    explanation: torch was replaced after the MPI backend was compiled for it.
    fix: Reinstall the torch version that the backend was built for, or run `buildkit build` again.

  - id: mpi-backend-error
    level: broad
    explains: [mpi-not-built-in]
    match:
      - any: ["{The MPI backend|torch-mpi-backend}"]
        unless: ["{is ending the job|timed out after|has exited without|has not answered for}"]
        regex: '(^|: +)(The MPI backend|torch-mpi-backend)\b(?![ =]+\d)'
    explanation: buildkit's MPI backend stopped the run. The marked line gives the reason.
    fix: Do what the message says. docs/mpi-backend.md lists the backend's limits and settings.

  - id: backend-lost-rank
    level: symptom
    match:
      - "The MPI backend {is ending the job:|failed in *{has exited without|has not answered for}}"
    explanation: >-
      buildkit's MPI backend ended the job, because the rank named here exited, crashed or stopped
      answering.
    fix: >-
      Read that rank's output (`launch --log-dir` writes one log for each rank). Check `sacct -j
      JOB` for an out-of-memory kill.
