# Compilers and CMake.
schema: 1
rules:
  - id: compiler-oom
    explains: [assembler-too-old, job-out-of-memory]
    match:
      - "Killed signal terminated program"
      - "internal compiler error: Killed"
      - "{cc1plus|cc1|lto1|as}: out of memory"
      - "virtual memory exhausted"
      - "{unable to execute command: Killed|LLVM ERROR: out of memory}"
      - "'{cicc|ptxas|cudafe++|nvlink|fatbinary|*/cicc*}' died due to signal 9"
      - "ld terminated with signal 9"
      - "{ld|ld.bfd|ld.gold}: *{memory exhausted|Cannot allocate memory|out of memory}"
      - "{catastrophic error: out of memory|ptxas*Memory allocation failure}"
      - "{frontend|linker|amdgcn-link} command failed {due to signal 9|with exit code 137}"
      - "FAILED: [code=137]"
      - "command '*{gcc|g++|cc|c++|nvcc|hipcc|clang|clang++}' failed with exit {code|status} -9"
      - "{make|gmake}{|[<n>]}: *] {Error 137|Killed}"
      - any: ["Killed"]
        regex: '^\s*Killed\s*$|\d+ Killed +\S*(nvcc|cicc|hipcc|clang|c\+\+|g\+\+)'
        with: &compiling ["Building {CXX|CUDA|HIPCC|HIP|NVCC} *object", "ninja: build stopped", "FAILED: *.o", "bin/{nvcc|hipcc} -*"]
      - any: ["{oom-kill|oom_kill} event*", "TERM_MEMLIMIT", "PBS: job killed: {mem|vmem}"]
        with: *compiling
      - "{cc1plus|cicc|ptxas|clang|clang++|nvcc}{|-<n>}*: {Cannot allocate memory|std::bad_alloc}"
      - "Killed process <n> ({cc1plus|cicc|ptxas|clang*|ld|ld.*|lto1})"
      - "{lld|ld.lld|llc|clang-<n>}*: {Killed|command failed due to signal 9}"
      - any: ["{task|tasks} *: Out Of Memory", "Exceeded job memory limit", "State: OUT_OF_MEMORY"]
        with: *compiling
      - any: ["std::bad_alloc", "command failed due to signal (use -v"]
        with: *compiling
        without: ["PLEASE submit a bug report"]
        level: broad
      - "{cc1plus|cicc|ptxas|lto1} {killed|was killed|terminated with signal 9}"
      - "{nvcc|hipcc|clang++|icpx|nvc++}*{TERMINATED by signal 9|died with signal 9|died with status 0x9}"
      - any: ["{exit code|exit code:|exit status|exited with code} 137", "died with <Signals.SIGKILL"]
        with: *compiling
        level: broad
      - "error #10106: Fatal error in * terminated by kill signal"
      - "{gold|ld.gold}: {fatal error: |}{out of memory|mmap: failed to allocate}"
    explanation: >-
      The compiler or linker ran out of memory. By default the build starts one compiler for each
      core, whatever the job's memory limit, and some files need 3 to 5 GB.
    fix: >-
      Lower MAX_JOBS for fewer parallel compiles (allow about 4 GB for each, and lower NVCC_THREADS)
      or ask for more memory (--mem), on a compute node rather than a login node. Run the build
      again in the same build directory: it resumes. USE_FLASH_ATTENTION=0 leaves out the largest
      kernels.

  - id: compiler-too-old
    match:
      - "{GCC|Clang}-* or newer is required"
      - "{too old version of GCC|We need GCC <n> or later}"
      - "unrecognized command{-| }line option *-std={c|gnu}++*"
      - "invalid value '{c|gnu}++*' in '-std="
      - "fatal error: {filesystem|optional|variant|string_view|charconv}: No such file"
      - 'requires the language dialect "{CXX|CUDA}<n>"'
      - "is less than the minimum required version by CUDA"
      - "{requires|require|need} {GCC|gcc|g++|Clang} {>=|version|<n>}*{or later|or newer|or higher|or above}"
      - "{GCC|gcc} version must be {at least|greater than|>=}"
      - "Your compiler * is too old"
      - "nvcc fatal*Value 'c++<n>' is not defined for option 'std'"
      - "undefined reference to *std::filesystem::"
      - any: ["unrecognized command{-| }line option *-{mavx512*|mamx*|mavxvnni|mf16c}", "{unknown value|bad value|invalid feature modifier} *-{march|mtune|mcpu}"]
        needs_failure: true
      - "{Host GCC version must be at least|Host Clang version must be at least}"
      - "{target_compile_features|CMAKE_CXX_STANDARD}*{no known features|is not known to CXX compiler}"
      - "fatal error: {|'}{concepts|span|compare|ranges|numbers|bit|source_location}{: No such file|' file not found}"
    explanation: >-
      The compiler is too old for this source. If no compiler module is loaded, the build uses the
      system's compiler.
    fix: >-
      Load a newer GCC module (PyTorch 2 needs at least GCC 9, recent releases 11), set CC and CXX
      to it, and delete the build directory, which remembers the old compiler.

  - id: assembler-too-old
    match:
      - "Error: {no such instruction|unknown architectural extension|unsupported instruction}"
      - "as: unrecognized option '--gdwarf*"
      - "{unknown type [0x13] section|unrecognized relocation (0x*) in section}"
      - "unable to initialize decompress status"
      - "Error: {unknown pseudo-op|unknown mnemonic|operand type mismatch for|file number less than one|bad register name}"
      - "{unsupported relocation type|unknown relocation (<n>) against symbol}"
    explanation: >-
      The assembler or linker (binutils) is too old for the code that the compiler produces.
    fix: >-
      Load a newer binutils module with the compiler (check `as --version`) and configure again.
      If only XNNPACK is affected, USE_XNNPACK=0 avoids it.

  - id: compiler-broken
    level: broad
    match:
      - "is not able to compile a simple test program"
      - "No CMAKE_{C|CXX}_COMPILER could be found"
      - "Could not find compiler set in environment variable"
      - "is not a full path {to an existing compiler|and was not found in the PATH}"
      - any: ["{cannot execute|error trying to exec} *cc1plus"]
        unless: ["Argument list too long"]
      - "*-conda*-linux-gnu-{cc|c++|gcc}: {command not found|not found}"
      - "wrapper compiler was unable to find the specified compiler"
      - "C compiler cannot create executables"
      - "{Broken toolchain|cannot link a simple C program}"
      - "{Failed to preprocess host compiler properties|CMAKE_CXX_COMPILER not set, after EnableLanguage|invalid linker name in argument|collect2: fatal error: cannot find 'ld'}"
      - "{cannot find|cannot open} {crt1.o|crti.o|Scrt1.o|crtbeginS.o|crtbegin.o}"
      - "{unable to execute|command} '*{gcc|g++|cc|c++}'{| failed}: No such file"
      - "{Host compiler targets unsupported OS|Unsupported host compiler|nvcc fatal*Cannot find compiler}"
      - "{Failed to find C compiler|No working C++ compiler found}"
    explanation: The compiler is missing, or cannot build even a trivial program.
    fix: >-
      Load the compiler module, and set CC and CXX to compilers that build a hello world in this
      shell. For conda's MPI wrappers set OMPI_CC or MPICH_CC. Then delete the build directory. If
      only conda's Python fails to link, rename its compiler_compat/ld.

  - id: compiler-crashed
    level: broad
    match:
      - "internal compiler error:"
      - "PLEASE submit a bug report to *llvm"
      - "died due to signal 11"
      - "{unable to execute command: {Segmentation fault|Aborted}|fatal error: error in backend:|died due to signal 6}"
    explanation: The compiler itself crashed on this file.
    fix: >-
      Use another version of the compiler. If the file that fails differs from run to run,
      suspect memory and lower MAX_JOBS.

  - id: warning-as-error
    level: broad
    match:
      - "error: *[-W*]"
    explanation: This compiler warns about the code, and the build treats warnings as errors.
    fix: >-
      Add -Wno-error=NAME to CFLAGS and CXXFLAGS, where NAME is the warning in the brackets, and
      configure again. Or use a compiler from the time of this release.

  - id: stricter-compiler
    level: broad
    match:
      - "error: explicit specialization {cannot have a storage class|in non-namespace scope}"
      - "error: {a template argument list is expected after|template-id not allowed for|ISO C++<n> does not allow}"
      - "error: {non-constant-expression cannot be narrowed|implicit declaration of function|call to undeclared function}"
      - "error: *{constexpr function never produces a constant|outside the valid range of values}"
      - "error: '{numeric_limits|runtime_error|out_of_range|invalid_argument}' is not a member of 'std'"
      - "error: {size of array 'altStackMem'|call to non-'constexpr' function 'long int sysconf}"
    explanation: This compiler rejects code that older compilers accepted.
    fix: >-
      Use a compiler (for hipcc, a ROCm) from the time of this release, or a newer release of the
      source. If upstream has fixed it, apply that fix as a patch.

  - id: missing-standard-include
    level: broad
    match:
      - "error: *{uint8_t|uint16_t|uint32_t|uint64_t}*{does not name a type|was not declared|has not been declared}"
    explanation: >-
      The source lacks `#include <cstdint>`. Up to GCC 12, other standard headers included it.
    fix: Use GCC 12 or a newer PyTorch, or add `#include <cstdint>` to the file named here.

  - id: cmake4-policy
    match:
      - "Policy CMP<n> may not be set to OLD behavior"
      - any: ["-DCMAKE_POLICY_VERSION_MINIMUM=3.5 to try configuring anyway"]
      - "Compatibility with CMake < <n>.<n> has been removed"
    explanation: >-
      CMake 4 no longer supports the old CMake version that this project, or one bundled with it,
      declares.
    fix: >-
      Use an older CMake 3 (`pip install "cmake<4"`) or export CMAKE_POLICY_VERSION_MINIMUM=3.5, and
      configure again.

  - id: cmake-too-old
    match:
      - "CMake * or higher is required"
      - "no cmake or cmake3 with version"
      - "{cmake|ninja}: command not found"
      - "No such file or directory: '{cmake|ninja}'"
      - "CMake was unable to find a build program corresponding to"
      - "Ninja is required to load C++ extensions"
      - "{No module named 'cmake'|cmake: error while loading|Could not find cmake|CMake must be installed|Could not find CMAKE_ROOT}"
      - "ninja*{version * incompatible with build file|multiple outputs aren't (yet?) supported}"
      - '{Policy "CMP<n>" is not known to this version of CMake|The detected version of Ninja * is less than|Could not create named generator}'
      - "ninja is required to build {cuda|sycl} extension*"
    explanation: CMake or Ninja is missing, or older than this tree needs.
    fix: >-
      Load a newer cmake module, or `pip install "cmake<4" ninja` in the build's environment, and
      check `cmake --version`.

  - id: stale-build-directory
    match:
      - "is different than the directory * where CMakeCache.txt was created"
      - "Does not match the generator used previously"
      - "does not match the source * used to generate cache"
      - any: ["could not load cache", "You have changed variables that require your cache to be deleted"]
        level: broad
        needs_failure: true
      - any:
          - "{ninja: error: build.ninja:<n>:|has been modified since the precompiled header|not a CMake build directory}"
        level: broad
    explanation: >-
      The build directory was configured for another path, generator, source or set of modules, or
      its configure never finished.
    fix: Delete the build directory (`python setup.py clean`) and configure again.

  - id: header-not-found
    level: broad
    match:
      - any: ["fatal error: *: No such file"]
        regex: ':\d+: fatal error: |\.(h|hpp|cuh): No such'
      - "catastrophic error: cannot open source file"
      - "fatal error: '*' file not found"
    explanation: The compiler cannot find the header named here.
    fix: >-
      Load the module or install the development package that has it, or add its directory to
      CPATH. If it belongs to a submodule, run `git submodule update --init --recursive`.

  - id: compiler-option
    level: broad
    explains: [nvcc-broken, compiler-broken]
    match:
      - "error: {unrecognized command-line option|unrecognized command line option|unknown argument:|unsupported option}"
      - "nvcc fatal*{Unknown option|A single input file is required}"
      - "error: {unknown argument '*'; did you mean|unsupported argument '*' to option|unknown target CPU|unrecognized argument in option}"
      - "{ld|ld.bfd|ld.gold}: {unrecognized option|unrecognised emulation mode}"
    explanation: >-
      The compiler does not know an option: it is older than the source expects, or the flags are
      another compiler's.
    fix: >-
      If it is nvcc, load a newer CUDA. Otherwise build with a recent GCC (on a Cray, PrgEnv-gnu with
      CC=gcc and CXX=g++), and unset the CFLAGS, CXXFLAGS and LDFLAGS that a module or conda exported.
      Then delete the build directory.

  - id: cxx-headers-missing
    match:
      - "fatal error: {|'}{cmath|cstdlib|cstddef|cstdint|iostream|vector|string|memory|algorithm|type_traits|limits|bits/c++config.h|stdlib.h}{: No such file|' file not found}"
      - "Could not find standard C++ header"
      - "{cannot find|unable to find library} -lstdc++"
    explanation: >-
      The compiler cannot find the C++ standard library. clang and hipcc use that of the newest GCC
      on the system, whose C++ package may not be installed.
    fix: >-
      Load a GCC module and pass --gcc-toolchain=PREFIX (for hipcc, in HIPCC_COMPILE_FLAGS_APPEND),
      or install that GCC's libstdc++-dev. Take /usr/include out of CPATH and CPLUS_INCLUDE_PATH.

  - id: protobuf-mismatch
    match:
      - "This file was generated by {a newer|an older} version of protoc"
      - "{incompatible with your Protocol Buffer headers|Protobuf C++ gencode is built with an incompatible version}"
      - "undefined {symbol: _ZN6google8protobuf*|reference to *google::protobuf::}"
      - "fatal error: {|'}google/protobuf/"
      - "error: *{google::protobuf::|PROTOBUF_NAMESPACE_OPEN|PROTOBUF_NAMESPACE_ID}"
    explanation: >-
      Two protobuf versions are mixed. Usually another copy, often conda's, is found before the one
      that PyTorch bundles.
    fix: >-
      Remove protobuf from the build environment or from CPATH and CMAKE_PREFIX_PATH, keep
      BUILD_CUSTOM_PROTOBUF=ON, and delete the build directory.

  - id: openmp-not-found
    match:
      - "omp.h{: No such file|' file not found}"
      - "{cannot find|unable to find library} -l{omp|gomp|iomp5}"
      - "undefined {symbol: |reference to *}{__kmpc_*|GOMP_*|omp_get_*}"
      - "{libomp|libiomp5|libgomp}.so*: cannot open shared object file"
    explanation: >-
      The OpenMP runtime is missing, or objects from two compiler families expect different ones.
    fix: >-
      Build everything with one compiler and load its module in the job too, or add the runtime's
      directory to LD_LIBRARY_PATH. USE_OPENMP=0 builds without it.

  - id: vector-intrinsics
    level: broad
    match:
      - "inlining failed in call to *always_inline*target specific option mismatch"
      - "{arm_neon|arm_sve}.h:<n>:<n>: error:"
      - "{ACLE function * requires ISA extension|No SVE support on this machine}"
      - "Error: selected processor does not support"
    explanation: >-
      This compiler cannot build PyTorch's vector (AVX, NEON or SVE) kernels with these flags.
    fix: >-
      Use another GCC version, usually a newer one, and take -march and -mcpu out of CFLAGS and
      CXXFLAGS. If the file is in a bundled library, switch that off (USE_XNNPACK=0, USE_KLEIDIAI=0,
      USE_FBGEMM=0).

  - id: cxx-standard-too-low
    match:
      - "C++<n>*{is required to use|to compile PyTorch|or later compatible compiler is required}"
      - "{You need C++<n> to compile|requires at least C++<n>|requires compiler and library support for}"
      - "'{optional|string_view|variant|filesystem|is_same_v|byte}' {is not a member of|in namespace} 'std"
    explanation: >-
      The code is compiled for an older C++ standard than PyTorch's headers need: the build passes an
      old -std, or the compiler has no newer one.
    fix: >-
      Change -std=c++14 in setup.py or CMAKE_CXX_STANDARD to 17 (20 from PyTorch 2.13), and load a
      newer GCC if it lacks that.

  - id: build-input-missing
    level: broad
    match:
      - "ninja: error: * missing and no known rule to make it"
      - "No rule to make target * needed by"
      - "{Cannot find source file|include could not find {requested|load} file|which is not an existing directory}"
      - "{file {INSTALL|COPY} cannot find|failed to open for reading (No such file|includes non-existent path|references the file<end>}"
      - "{gcc|g++|cc|c++|clang|clang++|cc1|cc1plus|ld}: {error|fatal error}: {*: No such file or directory<end>|no such file or directory:}"
    explanation: A file or folder that the build names does not exist.
    fix: >-
      If it is a library, load the module that had it at configure time. If it is part of the source,
      run `git submodule update --init --recursive`. Then delete the build directory and configure
      again.

  - id: not-configured
    level: broad
    match:
      - "{No rule to make target {'install'|`install'}|ninja: error: unknown target 'install'|ninja: error: loading '*build*.ninja'}"
    explanation: >-
      The build directory has no build files, because an earlier configure failed or was stopped.
    fix: Delete the build directory, configure again, and read CMake's first error.

  - id: llvm-twice
    match:
      - "CommandLine Error: Option '*' registered more than once"
    explanation: >-
      Two copies of LLVM were loaded into one process, such as ROCm's and Triton's or Mesa's.
    fix: >-
      Find both with `LD_DEBUG=libs`, and take one off LD_LIBRARY_PATH or use packages built for the
      same ROCm.

  - id: removed-torch-api
    match:
      - "fatal error: {|'}{THC/THC*.h|TH/TH*.h|THH/THH*.h}"
      - "error: {'|identifier \"}{AT_CHECK|THCudaCheck|THCState*|THCCeilDiv|THCudaMalloc}{' was not declared|\" is undefined}"
      - "cannot convert 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'"
      - "no suitable conversion function from \"const at::DeprecatedTypeProperties\""
      - "No module named 'torch._six'"
      - "torch.utils.ffi is deprecated"
    explanation: >-
      This code was written for an older PyTorch, and uses an API that has since been removed.
    fix: >-
      Use a newer release of the extension or an older PyTorch, or port it (TORCH_CHECK for AT_CHECK,
      scalar_type() for type()).

  - id: extension-not-built
    level: symptom
    match:
      - any: ["ImportError: */torch_extensions/*.so: cannot open shared object file"]
    explanation: This rank could not load an extension, because the rank that compiled it failed.
    fix: >-
      Find the compiler's error in that rank's output, or delete the torch_extensions folder and run
      one process alone to see it.

  - id: torch-api-mismatch
    level: broad
    match:
      - any: ["error: *{has no member|no member named|is not a member of|no type named|has not been declared|no matching function|does not name a type}"]
        regex: '[''" ](at|c10|c10d|torch|caffe2)(::|[''"])'
        without: ["{torch_cpu.dir|torch_cuda.dir|torch_hip.dir|torch_python.dir|Building wheel torch-*}"]
    explanation: >-
      The code uses a C++ name that this PyTorch lacks. It was probably written for another PyTorch
      version.
    fix: >-
      Check which PyTorch versions this package supports, and use a matching release of one or the
      other.

  - id: configure-dependency-missing
    level: broad
    match:
      - "configure: error: *{not found|cannot find|can't find|could not find|couldn't find|unable to find|cannot locate|unable to locate|requested but|is required|are required|not available|missing}"
      - "{was not found in the pkg-config search path|No package '*' found|A required package was not found|The following required packages were not found}"
    explanation: >-
      The configure step did not find a library or tool that the build needs, or that an option
      asked for.
    fix: >-
      Load its module or install its development package, and check the path in the --with option
      and PKG_CONFIG_PATH. config.log shows the test that failed.
