# buildkit's own errors. tests/diagnose/test_own_errors.py checks that none is missing.
schema: 1
rules:
  - id: buildkit-error
    match:
      - &fix
        any: ["fix: "]
        regex: '^fix: '
        with: ["error: "]
        without: ["To go on afterwards:"]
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
    explanation: buildkit refused to go on, for the reason in this line.
    fix: Do what the message says. `buildkit doctor` checks the site.

  - id: torch-replaced
    match: ["buildkit: * has its own torch, which hides"]
    explanation: A package installed another torch into the venv, which hides the build's.
    fix: Run the `pip uninstall` command in the message.

  - id: rank-cannot-start
    match:
      - "{error: a rank on * cannot start:|buildkit could not confine this rank}"
    explanation: buildkit could not set this rank up on its node, for the reason in this line.
    fix: Check launch.launcher and the placement that you asked for, and run `buildkit doctor` in a job.

  - id: proof-not-possible
    match:
      - "{The site has GPUs, and none is in reach here|needs an allocation, and this shell is not in one}"
      - "The ranks on * see no GPU"
    explanation: The build could not be proved here, because this shell or job has no GPU or no allocation.
    fix: Run `buildkit smoke` in a job on GPU nodes.

  - id: extra-needs-check
    match: ["has no module at its top to import, so it needs a `check`"]
    explanation: buildkit cannot tell how to try this extra.
    fix: Give the extra a `check` in the manifest.

  - id: backend-for-another-torch
    explains: [mpi-not-built-in]
    match:
      - any: ["torch-mpi-backend was built for"]
        in_warnings: true
    explanation: torch was replaced after the MPI backend was compiled for it.
    fix: Install the torch that this line names first, or run `buildkit build` again.

  - id: mpi-backend-error
    level: broad
    explains: [mpi-not-built-in]
    match:
      - any: ["{The MPI backend|torch-mpi-backend}"]
        unless: ["{is ending the job|timed out after|has exited without|has not answered for}"]
        regex: '(^|: +)(The MPI backend|torch-mpi-backend)\b(?![ =]+\d)'
    explanation: buildkit's MPI backend stopped the run, for the reason in this line.
    fix: Do what the message says. docs/mpi-backend.md lists the backend's limits and settings.

  - id: backend-lost-rank
    level: symptom
    match:
      - "The MPI backend {is ending the job:|failed in *{has exited without|has not answered for}}"
    explanation: >-
      buildkit's MPI backend gave up, because the rank that this line names had exited, died or
      stopped answering.
    fix: >-
      Read that rank's own output (`launch --log-dir` keeps it apart), and look for an out-of-memory
      kill in `sacct`.
