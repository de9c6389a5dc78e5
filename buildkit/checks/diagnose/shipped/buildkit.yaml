# buildkit's own errors.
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
    match:
      - any: ["buildkit: "]
        regex: '^(\w+Error: |error: |ERROR: |Lmod .*error: +)?buildkit: '
    explanation: buildkit refused to go on, for the reason in this line.
    fix: Do what the message says. `buildkit doctor` checks the site.
