# Mistakes in the user's own program or job script.
schema: 1
rules:
  - id: bad-arguments
    match:
      - any: ["error: unrecognized arguments:", "error: the following arguments are required", "error: argument *: {invalid|expected}"]
    explanation: The program rejected its command-line arguments.
    fix: >-
      Correct the option named here. If it is --local-rank, which torch.distributed.launch adds, use
      torchrun and read LOCAL_RANK from the environment.

  - id: tensor-device-mismatch
    match:
      - "Expected all tensors to be on the same device"
      - "Input type (*) and weight type (*) should be the same"
      - "must have its parameters and buffers on device"
    explanation: One operation was given tensors on different devices, or of different types.
    fix: Call torch.cuda.set_device(local_rank), and move the model and each batch to that device.

  - id: checkpoint-mismatch
    match:
      - "Error(s) in loading state_dict for"
    explanation: The parameter names or shapes in the checkpoint do not match the model.
    fix: >-
      Build the model as it was when saved. Keys that start with "module." come from saving a
      DistributedDataParallel wrapper: save model.module.

  - id: weights-only
    match:
      - "Weights only load failed"
    explanation: >-
      From PyTorch 2.6 on, torch.load by default loads only tensors and plain data. This file holds
      other objects.
    fix: >-
      Allow the class with torch.serialization.add_safe_globals, or pass weights_only=False if you
      trust the file.

  - id: main-guard-missing
    match:
      - "An attempt has been made to start a new process before the"
    explanation: A spawned worker ran the script's top-level code again.
    fix: Put that code under `if __name__ == "__main__":`.

  - id: script-syntax
    match:
      - any: ["syntax error near unexpected token", "syntax error: unexpected end of file", ": Bad substitution", "Syntax error: * unexpected"]
        needs_failure: true
    explanation: The shell cannot parse the script, which may be written for bash and run by sh.
    fix: >-
      Start it with #!/bin/bash, and check it with `bash -n`.
