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

  - id: tensor-shape-mismatch
    match:
      - "{The size of tensor a (*) must match the size of tensor b|mat1 and mat2 shapes cannot be multiplied|Sizes of tensors must match except|stack expects each tensor to be equal size}"
      - "{shape '*' is invalid for input of size|doesn't match the broadcast shape|Given groups=<n>, weight of size|Expected input batch_size (*) to match|The expanded size of the tensor}"
    explanation: An operation was given tensors whose shapes do not fit together.
    fix: >-
      Print the shapes at the traceback's last line in your own code. If it happens only with
      several GPUs, check for a last batch that is smaller or empty.

  - id: tensor-type-mismatch
    match:
      - "RuntimeError: {expected scalar type * but found|mat1 and mat2 must have the same dtype|Expected object of scalar type|Found dtype * but expected}"
      - "Error: \"*\" not implemented for '{Half|BFloat16|Long|Int|Bool|Double|Float}'"
    explanation: An operation was given a tensor of a type that it does not take.
    fix: Convert the tensor with .to(dtype), or run the step under torch.autocast.

  - id: autograd-misuse
    match:
      - "{has been modified by an inplace operation|Trying to backward through the graph a second time|does not require grad and does not have a grad_fn}"
    explanation: >-
      The backward pass lacks something that it needs from the forward pass. The marked line says
      what.
    fix: >-
      Rerun with torch.autograd.set_detect_anomaly(True). Look for in-place operations, a second
      backward(), and detach() or no_grad().

  - id: not-picklable
    match:
      - "{TypeError|AttributeError|PicklingError}: {Can't pickle|cannot pickle|Can't get local object}"
    explanation: An object that was to be sent to another process, or saved, cannot be pickled.
    fix: >-
      Define the function or class at the top level of a module, and open files and connections
      inside the worker.

  - id: index-out-of-range
    match:
      - "{Assertion `srcIndex < srcSelectDimSize` failed|Assertion `t >= 0 && t < n_classes` failed|\"index out of bounds\"` failed|IndexError: index out of range in self|IndexError: Target <n> is out of bounds}"
    explanation: An index or a class label is outside the size of the tensor that it selects from.
    fix: >-
      Compare the largest token id or label with the embedding's size or the number of classes.
      Running on the CPU shows the exact line.
