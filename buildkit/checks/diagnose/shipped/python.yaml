# Python, its packages, and importing the result.
schema: 1
rules:
  - id: import-from-source-dir
    match:
      - "Failed to load PyTorch C extensions"
      - "PyTorch has loaded the `torch/_C` folder"
      - "No module named '{torch._C|torch.version}'"
      - "NameError: name '_C' is not defined"
      - "cannot import name '_C' from * 'torch'"
      - "from 'torch._C' (unknown location)"
      - "You should not try to import * from its source directory"
      - "No module named 'torch.{_C|version}.*"
      - "cannot import name '{__version__|version}' from 'torch*"
      - "No module named {_C|torch._C|version}<end>"
      - any: ["/torch/lib/libtorch_global_deps.so: cannot open shared object file"]
        unless: ["{site|dist}-packages/"]
      - "you should not try to import * from<end>"
    explanation: >-
      Python was started in the source directory, whose torch folder shadows the installed package
      and has no compiled extension.
    fix: >-
      Change to any working directory outside the source tree (`cd` out of the source directory),
      and keep the tree out of PYTHONPATH. To work inside it, make a develop install (`pip install
      -e .` or `python setup.py develop`).

  - id: numpy2-abi
    match:
      - any:
          - "compiled using NumPy 1.x cannot be run in"
          - "_ARRAY_API not found"
          - "numpy.dtype size changed"
          - "module compiled against {API|ABI} version"
          - "numpy.core.multiarray failed to import"
        in_warnings: true
      - any: ["RuntimeError: Numpy is not available", "PyTorch was compiled without NumPy support"]
        level: broad
      - any: ["Failed to initialize NumPy"]
        in_warnings: true
        with: ["Numpy is not available"]
      - "was removed in the NumPy 2.0 release"
      - "error: *PyArray_Descr* has no member named"
      - "{numpy.ndarray size changed|numpy.ufunc size changed|numpy._core.multiarray failed to import|numpy.core.umath failed to import}"
      - "No module named 'numpy._core"
      - "Could not infer dtype of numpy."
      - "module 'numpy' has no attribute '{float_|Inf|NaN|complex_|unicode_|string_}'"
      - "expected np.ndarray (got numpy.ndarray)"
      - "{module was compiled against NumPy C-API version|cannot import name 'ComplexWarning' from 'numpy}"
    explanation: >-
      This torch or extension was built for another NumPy version than the installed one, usually
      for NumPy 1 while NumPy 2 is installed. Or it was built without NumPy.
    fix: >-
      Pin NumPy below 2 (downgrade with `pip install "numpy<2"`), or rebuild with NumPy 2 installed;
      PyTorch supports it from 2.3.

  - id: python-headers-missing
    match:
      - "{Python|pyconfig}.h{: No such file|' file not found}"
      - any: ["Could NOT find Python* (missing: *{INCLUDE_DIRS|Development|LIBRARIES}"]
        needs_failure: true
    explanation: This Python has no development headers (Python.h).
    fix: >-
      Build with a Python that has them, from a module or conda, or have python3-dev (Debian) or
      python3-devel (Red Hat, SUSE) installed. Then make the venv and the build directory again.

  - id: python-version
    match:
      - "You are using Python *. Python >=* is required"
      - "requires a different Python:"
      - "{Python 2 has reached end-of-life|future feature annotations is not defined}"
      - "Python version mismatch: module was compiled for"
      - "undefined symbol: {_Py*|PyObject_*|PyUnicode_*|Py_*|PyCMethod_New|PyThreadState_*}"
      - "{Python 3.<n> or later is required|Python >= 3.<n> is required}"
      - any: ["TypeError: 'type' object is not subscriptable", "unsupported operand type(s) for *: 'type' and '{NoneType|type}'"]
        level: broad
      - "No module named '{distutils|imp}'"
      - "{Python 3.<n> has reached end-of-life|is not supported on Python 3.<n>|is newer than PyO3's maximum supported version}"
      - "dynamic module does not define {module export|init} function"
    explanation: This Python's version is not one that the package supports or was built for.
    fix: >-
      Load the right Python module, make the venv from it, and check `which python` in the job.
      Python 3.12 dropped distutils, which `pip install setuptools` brings back.

  - id: libpython-not-on-path
    match:
      - "libpython*.so*: cannot open shared object file"
    explanation: The venv's Python came from a module that is not loaded here.
    fix: Load that Python module before activating the venv, or add its lib to LD_LIBRARY_PATH.

  - id: python-package-missing
    level: broad
    match:
      - any: ["{ModuleNotFoundError|ImportError}: No module named"]
      - "Missing build dependency: Unable to"
      - "{ImportError|ModuleNotFoundError|RuntimeError}: *{not found in your environment|is not installed|seems to be not installed|must be installed|Please install|please run `pip install|Run `pip install}"
      - "{DistributionNotFound: The|PackageNotFoundError:}"
    explanation: The package named here is not installed for the Python that ran.
    fix: >-
      Check `which python` where it ran, and activate the right environment. Install the package
      with `python -m pip install`; for a build, `python -m pip install -r requirements.txt`.

  - id: extension-abi-mismatch
    match:
      - "undefined symbol: {_ZN3c10*|_ZNK3c10*|_ZN2at*|_ZNK2at*|_ZN5torch*|_ZNK5torch*|_ZN4c10d*|_ZN6caffe2*}"
      - "undefined symbol: {_ZTIN2at*|_ZTIN3c10*|_ZTVN3c10*|_ZTVN5torch*|_ZTIN5torch*|_ZTIN4c10d*|THP*|THNN_*}"
      - "{operator torchvision::nms does not exist|Couldn't load custom C++ ops}"
    explanation: >-
      This library was compiled against another torch than the one loaded, or with another
      _GLIBCXX_USE_CXX11_ABI.
    fix: >-
      Rebuild the extension from source against this torch (`pip install --no-build-isolation
      --no-deps --no-cache-dir`), and take any other libtorch out of LD_LIBRARY_PATH. If the library
      is torch's own, an older install is left over: `pip uninstall torch` until none remains, and
      install again.

  - id: pip-no-version
    level: broad
    match:
      - "{Could not find a version that satisfies|No matching distribution found for}"
      - "{have conflicting dependencies|ResolutionImpossible}"
      - "{PackagesNotFoundError|UnsatisfiableError|LibMambaUnsatisfiableError|ResolvePackageNotFound|Could not solve for environment specs}"
    explanation: >-
      pip or conda found no release that fits this Python, this platform and the other pins.
    fix: >-
      Check the name, the pin and `python --version`, upgrade pip, and check that the index in `pip
      config list` (or the --find-links folder) has a wheel for this CPU. On a node without internet
      access, download the packages beforehand and install with --no-index.

  - id: python-not-writable
    match:
      - "error: externally-managed-environment"
      - "Permission denied: '*/{site|dist}-packages"
      - "can't create or remove files in install directory"
      - "{EnvironmentNotWritableError|NotWritableError|NoWritablePkgsDirError|NoWritableEnvsDirError}"
    explanation: The install went to a Python that belongs to the system or the site.
    fix: Make a virtual environment (`python -m venv DIR`), activate it and install there.

  - id: openmp-twice
    match:
      - "OMP: Error #15"
      - any: ["MKL_THREADING_LAYER=INTEL is incompatible with"]
        recoverable: true
    explanation: Two OpenMP runtimes were loaded into one process.
    fix: Set MKL_THREADING_LAYER=GNU, and build torch and its extensions with one compiler family.

  - id: build-isolation
    match:
      - any: ["No module named 'torch'"]
        with: ["{/pip-build-env-*|Getting requirements to build}"]
    explanation: >-
      pip built this package in an isolated environment, which does not have your torch.
    fix: >-
      Install torch first, then pass `pip install --no-build-isolation`.

  - id: build-tools-version
    match:
      - "{cannot import name 'packaging' from 'pkg_resources'|No module named 'pkg_resources'|invalid command 'bdist_wheel'}"
      - "{module 'distutils' has no attribute|canonicalize_version() got an unexpected keyword|Cannot import 'setuptools.build_meta'}"
      - "{`project.license` must be valid exactly by one|invalid pyproject.toml config}"
      - "setuptools>=<n>* is required"
    explanation: >-
      setuptools, wheel or packaging is missing, or is too new or too old for this source.
    fix: >-
      Install the tree's own pins (`pip install -r requirements.txt wheel`). Old releases need
      "setuptools<70"; recent ones need `pip install -U setuptools packaging`.

  - id: libtorch-not-on-path
    match:
      - "{libtorch|libtorch_cpu|libtorch_python|libtorch_cuda*|libtorch_hip|libc10|libc10_cuda|libc10_hip}.so: cannot open shared object"
    explanation: >-
      An extension cannot find one of torch's libraries. Either torch was not imported first, or the
      installed torch is another variant (CPU, CUDA, ROCm) or version.
    fix: >-
      Put `import torch` before the extension's import. If that does not help, rebuild the extension
      against this torch.

  - id: package-version-mismatch
    level: broad
    match:
      - any: ["ImportError: cannot import name", "AttributeError: module '*' has no attribute"]
        unless: ["partially initialized"]
      - "{ImportError|RuntimeError|ValueError}: *{is required for a normal functioning of this module|requires * version * or {newer|higher|later}}"
      - "VersionConflict: ("
    explanation: >-
      A package lacks a name or a version that the code needs. Usually the installed version is
      newer or older than the code expects.
    fix: >-
      Compare `pip show PACKAGE` with the code's requirements, and check that no file of yours has the
      module's name.

  - id: call-signature-mismatch
    level: broad
    match:
      - "TypeError: *{got an unexpected keyword argument|missing <n> required positional|positional arguments but <n> {were|was} given|incompatible function arguments}"
    explanation: >-
      A function was called with arguments that it does not take. The call is wrong, or was written
      for another version of the package.
    fix: >-
      Compare the call with the installed version's documentation (`pip show PACKAGE`), or install
      the version that the code asks for.

  - id: extension-needs-rebuild
    match:
      - any: ["{has the wrong size, try recompiling|size changed, may indicate binary incompatibility}"]
        unless: ["numpy"]
    explanation: >-
      This extension was compiled against another version of the package named here. For mpi4py,
      that often means another MPI.
    fix: >-
      Rebuild both with the modules that you run with (`pip install --no-cache-dir --no-binary :all:
      --force-reinstall --no-deps NAME`).

  - id: python-installation-broken
    level: broad
    explains: [python-package-missing]
    match:
      - "{No module named 'encodings'|failed to get the Python codec of the filesystem encoding|SRE module mismatch}"
      - "Error while loading conda plugins"
    explanation: >-
      Python could not load its own standard library or conda's files, or loaded another
      installation's.
    fix: >-
      Unset PYTHONHOME and PYTHONPATH, set PYTHONNOUSERSITE=1, and load only one Python module. If
      that does not help, create the environment again.

  - id: python-syntax
    level: broad
    match:
      - any: ["{SyntaxError|IndentationError|TabError}: "]
        regex: '^\s*\w+Error: '
    explanation: >-
      Python cannot parse this file. It has a typing error, or was written for a newer Python than
      the one that ran.
    fix: >-
      Check `python --version` where it ran: without a module or an environment, `python` may be the
      system's old one.
