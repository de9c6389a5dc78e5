# The linker and the loader.
schema: 1
rules:
  - id: conda-compiler-compat-ld
    explains: [libmpi-not-on-path, mpi-link-failed, mpi-not-found, glibc-too-old, libstdcxx-too-old, assembler-too-old]
    match:
      - any: ["compiler_compat/ld: "]
        unless: ["compiler_compat/ld: {warning:|cannot find -l*|final link failed}", "relocation truncated"]
      - "compiler_compat/ld: cannot find -l{c|m|pthread|dl|rt|util|stdc++|gcc_s}"
      - any: ["compiler_compat/ld: warning: * not found"]
        needs_failure: true
      - "compiler_compat/ld: cannot find {/lib*|/usr/lib*}"
      - any: ["-conda*-linux-gnu/bin/ld: *{undefined reference|needed by *not found|cannot find}", "-conda*-linux-gnu-ld: *{undefined reference|needed by *not found|cannot find}"]
        in_warnings: true
        needs_failure: true
        level: broad
    explanation: >-
      The link used conda's linker (such as compiler_compat/ld). It does not search the system's
      libraries, and may be too old for the compiler.
    fix: >-
      Use the system linker: rename $CONDA_PREFIX/compiler_compat/ld, or build in a venv made from a
      Python that is not conda's. If conda's compilers are installed, remove them or set CC and CXX
      to the system's.

  - id: libstdcxx-too-old
    match:
      - "version *{GLIBCXX|CXXABI|GCC|GOMP}_* not found"
      - "undefined reference to *@{GLIBCXX|CXXABI}_*"
      - "undefined symbol: {_ZSt28__throw_bad_array_new_lengthv|_ZNSt15__exception_ptr*|__cxa_call_terminate}"
      - "symbol *, version {GLIBCXX|CXXABI}_* not defined in file"
      - "undefined {symbol: |reference to *}{_ZNSt*|_ZSt*|_ZTINSt*|_ZTTNSt*|_ZTVNSt*|std::__throw_bad_array_new_length}"
      - "undefined symbol: {_ZNKSt*|__cxa_init_primary_exception|_ZdlPvm|_ZdlPvmSt11align_val_t}"
      - any: ["undefined reference to *{std::__cxx11::|std::runtime_error::|std::ios_base::|std::__detail::}"]
        regex: 'undefined reference to .std::'
      - "undefined symbol: __cxa_throw_bad_array_new_length"
    explanation: >-
      The libstdc++ (or libgcc or libgomp) that was found is older than the one that the code was
      compiled with. It is usually conda's or the system's.
    fix: >-
      Load the build's compiler module in the job too. In conda, install a newer libstdc++ (`conda
      install -c conda-forge libstdcxx-ng`). Or put the compiler's copy first, with
      LD_PRELOAD=$(g++ -print-file-name=libstdc++.so.6).

  - id: glibc-too-old
    match:
      - "version *GLIBC_<n>* not found"
      - any: ["undefined reference to *@GLIBC_*"]
        unless: ["reference to symbol"]
      - "version GLIBC_* not defined in file"
      - "undefined symbol: *, version GLIBC_PRIVATE"
      - "undefined {symbol: |reference to *}{__libc_single_threaded|__isoc23_*}"
    explanation: This binary was built against a newer glibc than this system or sysroot has.
    fix: >-
      Rebuild on the operating system that runs it, or run in a container with a newer one. When
      host libraries are bound into a container, the image must be at least as new as the host.

  - id: link-relocation-overflow
    match:
      - "{relocation truncated to fit|relocation overflow in|failed to convert GOTPCREL relocation}"
      - "relocation R_* out of range"
      - "PC-relative offset overflow in PLT entry"
      - "{relocation overflow|InputSection too large for range extension thunk}"
      - "{conditional branch out of range|fixup value out of range}"
      - "{relocation out of range|stub out of range|out of range pc-relative|branch out of range}"
      - "{.eh_frame_hdr entry overflow|output file too large|too many sections}"
      - "Stub is too far away"
      - "{PC-relative offset overflow in GOT|branch displacement overflow in PLT|relocation * goes out of range|.eh_frame_hdr refers to overlapping FDEs}"
    explanation: >-
      The library is too large for the CPU's branch or address range (128 MB on AArch64, 2 GB on
      x86-64).
    fix: >-
      Reduce code size: make a release build (DEBUG=0) with fewer architectures in
      TORCH_CUDA_ARCH_LIST. On AArch64 also set USE_PRIORITIZED_TEXT_FOR_LD=1, or link with lld.
      -mcmodel=large or -Os also helps, as does --compress-mode=size for nvcc.

  - id: not-position-independent
    match:
      - "recompile with -fPIC"
    explanation: A static library that was built without -fPIC is being linked into a shared one.
    fix: >-
      Use the shared version of the library named here (for Python, one built with
      --enable-shared), or rebuild it with -fPIC.

  - id: static-tls
    match:
      - "{cannot allocate memory in static TLS block|cannot load any more object with static TLS}"
    explanation: >-
      The loader has no thread-local space left for a library that is loaded late, which is common
      with libgomp on AArch64.
    fix: >-
      Put the library named here in LD_PRELOAD, or import torch first. With glibc 2.32 or later,
      GLIBC_TUNABLES=glibc.rtld.optional_static_tls=65536 makes more room.

  - id: page-size
    match:
      - "{ELF load command alignment not page-aligned|ELF load command address/offset not *aligned|Unsupported system page size}"
      - "{unsupported page size|failed to map segment from shared object: Invalid argument}"
    explanation: This library was built for 4 kB pages, and this AArch64 kernel uses 64 kB.
    fix: Rebuild it on this kind of node, or link it with -Wl,-z,max-page-size=65536.

  - id: wrong-cpu-architecture
    match:
      - "{Exec format error|cannot execute binary file|wrong ELF class|file in wrong format}"
      - "is not a supported wheel on this platform"
      - "{Relocations in generic ELF|is incompatible with {elf64-x86-64|elf_x86_64|aarch64linux}|ELF file data encoding not little-endian}"
    explanation: This file is for another CPU or Python, such as x86-64 on an AArch64 node.
    fix: >-
      Compare `file PATH` with `uname -m` on the node, and build and install on the kind of node
      that runs the job. A script may simply lack its #! line.

  - id: blas-not-found
    match:
      - "libmkl_*.so*: cannot open shared object file"
      - "undefined {symbol: |reference to *}{cblas_*|iJIT_*|sgemm_|dgemm_}"
      - "{LAPACK library not found in compilation|requires compiling PyTorch with LAPACK}"
      - "Intel*MKL FATAL ERROR"
      - "{libopenblas*|libblas|liblapack|libnvpl_*|libarmpl*|libsci_*|libflexiblas}.so*: cannot open shared object file"
      - "undefined {symbol: |reference to *}{mkl_*|MKL_*|zgemm_|cgemm_|sbgemm_|dsyevd_|ssyevd_|dgesv_}"
      - "{mkl|cblas|mkl_cblas}.h{: No such file|' file not found}"
      - "undefined {symbol: |reference to *}{sgetrf_|dgetrf_|dgeqrf_|sgesdd_|dpotrf_|sdot_}"
    explanation: The BLAS or LAPACK library is missing, or is not the one that torch was built with.
    fix: >-
      Load the same MKL or OpenBLAS module to build and to run, and name it with BLAS=MKL or
      BLAS=OpenBLAS. An iJIT_NotifyEvent error needs MKL 2024.0 or older.

  - id: library-not-found
    level: broad
    explains: [link-failed]
    match:
      - any: ["cannot open shared object file"]
        unless: ["{libcuda|libnvidia-ml}.so", "/torch_extensions/"]
      - "{cannot find|unable to find library} -l*"
      - any: ["needed by *, not found (try using -rpath"]
        in_warnings: true
        needs_failure: true
      - "but they are set to NOTFOUND"
      - any: ["Could NOT find", "Could not find a package configuration file"]
        regex: '^(?!.*-- Could)'
        with: ["CMake Error at * ({message|find_package}):"]
        without: ["CMake Warning at * (find_package):"]
    explanation: The loader, the linker or CMake cannot find the library named here.
    fix: >-
      Load the module that provides it, in the job as at build time, or add its directory to
      LD_LIBRARY_PATH (to build, also to LIBRARY_PATH, and its prefix to CMAKE_PREFIX_PATH).

  - id: symbol-mismatch
    level: broad
    match:
      - any: ["undefined symbol: "]
        unless: ["{ld.lld|lld}: error:"]
      - "version * not found (required by"
      - "{Symbol not found: _*|symbol not found in flat namespace}"
    explanation: >-
      The file named here needs a symbol that the loaded libraries lack. It was probably built
      against another version of one of them.
    fix: >-
      Run `ldd -r` on that file to see which libraries it loads, and load the same modules as at
      build time. Look for another copy, such as conda's, early in LD_LIBRARY_PATH.

  - id: outline-atomics
    match:
      - "undefined {symbol: |reference to *}__aarch64_{ldadd*|cas*|swp*|ldset*|ldclr*}"
      - "hidden symbol *__aarch64_* is referenced by DSO"
    explanation: >-
      The code was compiled with GCC 10 or later for AArch64, but linked with an older libgcc that
      lacks its atomic helper functions.
    fix: >-
      Compile and link with the same GCC (set CC, CXX and CUDAHOSTCXX), or add -mno-outline-atomics
      to CFLAGS and CXXFLAGS.

  - id: link-failed
    level: broad
    match:
      - "undefined reference to"
      - "{ld.lld|lld}: error: undefined symbol"
      - "DSO missing from command line"
    explanation: >-
      The linker cannot find this symbol. Its library is missing from the link command, or does not
      match the headers.
    fix: >-
      Find the library that defines it (`nm -D`), and leave one version of it visible: check the
      loaded modules, CPATH, LIBRARY_PATH and conda's copies. Run `git submodule update --init
      --recursive`, delete the build directory and configure again.

  - id: damaged-file
    match:
      - any:
          - "{file too short|invalid ELF header|malformed archive|file not recognized: file truncated}"
          - "{file format not recognized|section header table goes past the end|has an invalid wheel|BadZipFile:}"
          - "{object corrupt or missing|loose object * is corrupt|index file corrupt|bad marshal data}"
        needs_failure: true
        level: broad
      - any: ["{PytorchStreamReader failed reading zip archive|pickle data was truncated|Error while deserializing header}"]
        level: broad
    explanation: >-
      The file named here is truncated or has the wrong format. A killed job, a full disk or a copy
      that lost its symbolic links can cause that.
    fix: >-
      Inspect it with `file`, and check your quota. Delete it, then build, fetch or install it
      again.

  - id: executable-stack
    match:
      - "cannot enable executable stack as shared object requires"
    explanation: This library asks for an executable stack, which glibc 2.41 and later refuse.
    fix: >-
      Relink with LDFLAGS=-Wl,-z,noexecstack, or run `patchelf --clear-execstack` on the library
      named here.

  - id: duplicate-symbol
    level: broad
    match:
      - "{multiple definition of|error: duplicate symbol:}"
    explanation: >-
      Two objects define this symbol: a library is linked in two copies, or old C code relies on
      -fcommon, which GCC 10 turned off.
    fix: >-
      Keep one copy of the library named here (bundled or the system's), and delete the build
      directory. For old C code, add -fcommon to CFLAGS.

  - id: cannot-map-library
    level: broad
    match:
      - any: ["failed to map segment from shared object"]
        unless: ["Invalid argument"]
    explanation: >-
      The loader could not map this library into memory. Its file system may be mounted noexec, or
      virtual memory is limited.
    fix: >-
      Check `findmnt -T PATH` for noexec, and move the library or TMPDIR. Check `ulimit -v`, and use a
      compute node.
