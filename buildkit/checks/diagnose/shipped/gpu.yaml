# Building for CUDA and ROCm: toolkits and architectures.
schema: 1
rules:
  - id: host-compiler-too-new
    explains: [nvcc-broken, compiler-broken]
    match:
      - "unsupported {GNU|clang|ICC} *{version|configuration}"
      - "gcc versions later than * are not supported"
      - "is greater than the maximum required version by CUDA"
      - "error: *_Float{32|64|128}*{is undefined|invalid combination}"
      - "std_function.h*error: parameter packs not expanded"
      - "{amx*intrin|avx512*intrin}.h*error: identifier * is undefined"
      - "include/c++/*/tuple:*error: body of constexpr function"
      - "clang version must be less than"
      - "{GCC|Clang} * is not supported {by|with} {CUDA|nvcc}"
      - "CUDA * is not compatible with {GCC|Clang}"
      - "{gcc|clang} {versions|version} * and up are not supported"
      - "{allow-unsupported-compiler' can be used|nvcc cannot find a supported version}"
      - 'error: identifier "{__builtin_dynamic_object_size|__builtin_ia32_*|__is_array|__is_pointer|__type_pack_element|__ieee128|_Float16|__bf16}" is undefined'
      - 'error: identifier "{_Float32|_Float64|_Float128|_Float32x|__Float32x4_t|__SVFloat32_t}" is undefined'
      - "bits/{floatn|floatn-common}.h(<n>): error"
      - 'attribute "__malloc__" does not take arguments'
      - "pybind11/*cast.h:*error: expected template-name before"
      - "CUDA * {requires|supports|only supports} {GCC|gcc} {<|<=|up to}"
      - "of the host compiler * is not supported"
      - "unsupported {Intel ICX compiler|xlC version}"
      - 'error: identifier "{__is_reference|__is_function|__is_const|__remove_cv|__remove_reference|__is_nothrow_convertible|__reference_constructs_from_temporary|__builtin_is_constant_evaluated}" is undefined'
      - any: ["include/c++/*/{type_traits|c++config.h}(<n>): error"]
        level: broad
    explanation: The host compiler is newer than this CUDA toolkit's nvcc accepts.
    fix: >-
      Load a newer CUDA, or an older GCC: at most GCC 11 for CUDA 11.8, GCC 12 up to CUDA 12.3, GCC
      13 up to 12.6, and GCC 14 from 12.8. Set CC, CXX and CUDAHOSTCXX to it, delete the build
      directory and configure again. nvcc's -allow-unsupported-compiler only hides the check.

  - id: unsupported-gpu-arch
    match:
      - "Unsupported gpu architecture"
      - "Value '{sm_*|compute_*}' is not defined for option"
      - "Unknown CUDA {arch|Architecture Name}"
      - "{invalid target ID|unsupported HIP gpu architecture|unsupported CUDA gpu architecture}"
      - "{invalid offload arch combinations|cannot find ROCm device library for}"
      - "'{gfx|sm_}*' is not a recognized processor"
      - "{Unsupported offload arch|unknown target CPU 'gfx*|unknown GPU architecture}"
      - "ptxas*{is not defined for option 'gpu-name'|does not support .target}"
      - "Invalid GPU architecture"
      - "{Unsupported CUDA arch|unsupported compute capability|Unsupported CUDA architecture|Unsupported ROCm arch*}"
      - "Found Unknown CUDA Architecture"
      - "GPU arch sm_* is supported by CUDA versions between"
      - "{invalid or unsupported offload target|Invalid or unknown architecture|unknown target ID}"
      - "{Unknown arch name|SM version specified by .target is higher than}"
      - "{does not support|no longer supports|doesn't support} {compute_<n>|sm_<n>}"
      - "{Unsupported SM version|Unrecognized architecture 'sm_*|unsupported architecture 'compute_*}"
      - "{ptxas|nvlink} {error|fatal}*{Unsupported .target|Unknown arch|cannot be compiled for architecture}"
      - "{CUDA|HIP}_ARCHITECTURES * {is not supported|invalid architecture}"
      - "cannot find libdevice for sm_*"
    explanation: >-
      The GPU compiler does not support one of the requested architectures. The toolkit is older
      than that GPU, or has dropped it (CUDA 12 dropped sm_35 and sm_37; CUDA 13 dropped all below
      sm_75).
    fix: >-
      Limit TORCH_CUDA_ARCH_LIST to what `nvcc --list-gpu-arch` shows, or load another toolkit.
      Architecture 9.0 needs CUDA 11.8 or newer, 10.0 and 12.0 need 12.8 or newer, and a V100 needs
      CUDA 12 or older. On ROCm, correct PYTORCH_ROCM_ARCH or load a newer ROCm. Then delete the
      build directory.

  - id: cuda-arch-unset
    match:
      - any: ["IndexError: list index out of range"]
        with: ["in _get_cuda_arch_flags"]
      - "CUDA_ARCHITECTURES is {empty for target|set to \"native\", but no}"
      - "Failed to detect a default CUDA architecture"
      - "CMAKE_CUDA_ARCHITECTURES must be {non-empty|valid} if set"
      - "{Unsupported gpu architecture 'compute_'|Unsupported gpu architecture 'compute_native'}"
      - "{cannot determine NVPTX architecture|must pass in an explicit * gpu architecture}"
      - any:
          - "Cannot find valid GPU for '-arch=native'"
        needs_failure: true
    explanation: No GPU is visible where the build runs, so its architecture cannot be detected.
    fix: >-
      Export TORCH_CUDA_ARCH_LIST with the compute nodes' capability, such as "8.0;9.0". Plain CMake
      projects take CUDAARCHS or -DCMAKE_CUDA_ARCHITECTURES="80;90".

  - id: rocm-arch-unset
    match:
      - "No GPU arch specified for ROCm build"
      - any: ["cannot determine {amdgcn|AMDGPU} architecture", "Failed to find a default HIP architecture"]
        needs_failure: true
      - any: ["{PYTORCH_ROCM_ARCH|AMDGPU_TARGETS|GPU_TARGETS|HIP_ARCHITECTURES} * {not set|empty|must be set}", "{PYTORCH_ROCM_ARCH|HIP_ARCHITECTURES} is {not set|empty}", "No AMD GPU detected in the system"]
        needs_failure: true
      - any: ["No GPU arch specified", "Please use PYTORCH_ROCM_ARCH", "{amdgpu-arch|offload-arch|rocm_agent_enumerator}: {error|failed}", "Failed to get device count"]
        needs_failure: true
      - "{invalid target ID|unsupported HIP gpu architecture:|Unsupported offload arch} {''|'gfx000'|gfx000|'native'}"
    explanation: No AMD GPU is visible where the build runs, and no target was named.
    fix: >-
      Export PYTORCH_ROCM_ARCH with the compute nodes' target, as `rocminfo` or
      rocm_agent_enumerator shows it there: gfx90a for MI250X, gfx942 for MI300.

  - id: hipify-not-run
    match:
      - "{c10|ATen|THH}/*hip*.in does not exist"
      - "THH/*.in does not exist"
      - "{c10/hip|ATen/hip}/*{: No such file|' file not found}"
      - any: ["{c10/hip|ATen/hip|aten/src/THH}"]
        regex: 'add_subdirectory|^\s*\S+/(hip|THH)\s*$'
        with: ["{is not an existing|does not contain a CMakeLists.txt}"]
        needs_failure: true
      - any: ["{cuda_runtime|cuda_runtime_api|cuda}.h{: No such file|' file not found}"]
        with: ["USE_ROCM{=| : }{1|ON}", "-DUSE_ROCM", "{hipcc|HIPCC object|torch_hip.dir|when compiling for}"]
      - any: ["{c10/hip|ATen/hip|ATen/native/hip|caffe2/core/hip}/*"]
        regex: '^\s*\S+/hip/\S+\s*$|does not exist|No such file|missing and no known rule'
        with: ["{Cannot find source file|does not exist|missing and no known rule}"]
        needs_failure: true
      - "No SOURCES given to target: {c10_hip|torch_hip}"
      - "hip_cmake_macros.h{: No such file|' file not found}"
      - "{Did you run|Please run|forgot to run}*build_amd.py"
      - any: ["{c10|ATen|caffe2}/hip"]
        regex: '(?i)add_subdirectory given|^\s*"?\S+/hip"?\s*$'
        with: ["{not an existing|does not contain a CMakeLists.txt}"]
      - any: ['add_subdirectory given source "{hip|THH|*/hip}"', "Cannot find source file:"]
        with: ["{given source \"hip\"|given source \"THH\"|.hip<end>|_hip.cpp|_hip.cc}"]
      - any: ["{cuda_fp16|cuda_bf16|cublas_v2|cusparse|curand_kernel}.h{: No such file|' file not found}", "{unknown type name|use of undeclared identifier} 'cuda{Stream_t|Error_t|Success|Event_t}'"]
        with: ["USE_ROCM{=| : }{1|ON}", "-DUSE_ROCM", "{hipcc|HIPCC object}"]
      - any:
          - "{THH|ATen/hip|c10/hip}/*{could not be opened|not found}"
        needs_failure: true
    explanation: >-
      The tree has not been hipified: the HIP sources that a ROCm build generates from the CUDA
      ones are missing.
    fix: >-
      Run `python tools/amd_build/build_amd.py` before configuring, and again after every git
      clean or checkout.

  - id: cuda-not-found
    match:
      - "{No CMAKE_CUDA_COMPILER could be found|CUDA_HOME environment variable is not set}"
      - "{cuda_runtime|cuda_runtime_api|cuda}.h{: No such file|' file not found}"
      - "{cannot find|unable to find library} -l{cudart|cudart_static|cudadevrt}"
      - "{Could not find nvcc|Failed to find nvcc}"
      - any: ["nvcc: {command not found|not found|No such file}", "No such file or directory: '*nvcc'"]
        needs_failure: true
      - any: ["{PyTorch|Caffe2}: CUDA cannot be found", "Not compiling with CUDA"]
        level: silent
        with: ["USE_CUDA={1|ON}"]
        without: ["USE_ROCM{=| : }{1|ON}"]
      - any: ["Could NOT find {CUDA|CUDAToolkit}", "Specify CUDA_TOOLKIT_ROOT_DIR"]
        regex: '^(?!.*-- Could)'
        needs_failure: true
      - "{Could not find `nvcc` executable|Could not find nvcc executable|CUDA_TOOLKIT_ROOT_DIR not found|CUDA_HOME does not exist}"
      - "Your installed Caffe2 version uses CUDA but I cannot find"
      - "{cannot find CUDA installation|cannot find libdevice<end>|Couldn't find CUDA library root|Failed to extract nvcc implicit link line|Couldn't determine version from header}"
      - "{CUDA was not found on the system, please set|nvcc not found at '*'. Ensure CUDA path}"
    explanation: The build did not find the CUDA toolkit, or CUDA_HOME names a folder that is not one.
    fix: >-
      Load the CUDA module and set CUDA_HOME to it, so that `$CUDA_HOME/bin/nvcc --version` works and
      libcudart is in its lib64 (conda has it in lib: add that to LIBRARY_PATH). Delete the build
      directory and configure again.

  - id: rocm-not-found
    explains: [build-input-missing]
    match:
      - "{hip/hip_runtime*|rocblas|hipblas|hipblaslt|miopen|roctx}.h{: No such file|' file not found}"
      - "cannot find {ROCm device library;|HIP runtime}"
      - 'package configuration file provided by "{hip*|roc*|miopen|amd_comgr|hsa-runtime64}"'
      - "Failed to find ROCm root directory"
      - 'By not providing "Find{hip*|roc*|miopen|amd_comgr|hsa-runtime64|AMDDeviceLibs}.cmake"'
      - "fatal error: {|'}{rocprim|hipcub|hipsparse|hipsolver|hiprand|rocrand|hipfft|rocm_smi|roctracer|rocm-core|hsa}/"
      - "{cannot find|unable to find library} -l{amdhip64|hsa-runtime64|rocblas|hipblas|MIOpen}"
      - any: ["hipcc: {command not found|not found|No such file}", "rocm*/.info/version*{No such file|cannot be read|does not exist}"]
        needs_failure: true
      - 'Could not find a configuration file for package "{hip*|roc*|miopen}"'
      - "ninja: error: '*{libamdhip64|libhsa-runtime64|librocblas|libMIOpen}.so*', needed by"
      - "{cannot find HIP device library|cannot find rocThrust|cannot find rocPrim|does not contain the HIP runtime CMake package|No CMAKE_HIP_COMPILER could be found}"
      - any:
          - "{ROCM_PATH environment variable is set to * but does not exist|Can't exec \"*/{clang|clang++|hipcc|rocm_agent_enumerator}\"}"
        needs_failure: true
      - "ROCM_HOME environment variable is not set"
      - any: ["ROCM_*_LIB{| (ADVANCED)}<end>"]
        with: ["set to NOTFOUND"]
    explanation: ROCm, or one of its libraries, was not found.
    fix: >-
      Load the ROCm module, set ROCM_PATH to its prefix and add that to CMAKE_PREFIX_PATH. If the
      installation lacks the library named here, use a ROCm version that this PyTorch supports.

  - id: cuda-version-mismatch
    match:
      - "The detected CUDA version (*) mismatches the version"
      - "FindCUDA says CUDA version is <n>"
      - "Found two conflicting CUDA installs"
      - "PyTorch requires {CUDA|cuDNN|ROCm} * or {above|newer|higher}"
      - "CUDA compiler and CUDA toolkit headers are incompatible"
      - "undefined symbol: {__nvJitLink*|cublasLt*|cudaGraph*|cudaGetDriverEntryPoint*|cupti*}"
      - "version *{libcudart|libcublas*|libnvJitLink|libcusparse}.so*not {found|defined}"
      - "undefined symbol: *, version {libcu*|libnv*}"
      - "Unsupported .version *; current version is"
      - "{were compiled with different CUDA|compiled with a version of Cuda that does not match}"
      - "Installed CUDA version * does not match the version torch was compiled with"
      - "{nvlink|fatbinary} fatal*newer than toolkit"
      - "The version of CUB in your include path is not compatible"
      - "undefined reference to *@libcu{dart|blas|blasLt|sparse|solver|pti}.so*"
      - "undefined reference to *@libnvJitLink.so*"
      - "{nvlink|fatbinary|ptxas} {error|fatal}*{ABI version|Unknown option|is not in 'keyword=value' format}"
      - "CUDA versions below <n> are not supported"
      - "requires PTX ISA .version"
    explanation: >-
      Parts of different CUDA versions are mixed, or this PyTorch does not support this CUDA
      version.
    fix: >-
      Use one toolkit that this release supports: CUDA_HOME, `which nvcc` and LD_LIBRARY_PATH must
      agree with each other and with torch.version.cuda. Remove conda's or pip's other copies, and
      delete the build directory.

  - id: cudnn-mismatch
    match:
      - "{cuDNN version incompatibility|cuDNN version mismatch|CUDNN_STATUS_SUBLIBRARY_*}"
      - "libcudnn*.so*: {cannot open shared object file|undefined symbol}"
      - "cudnn*.h{: No such file|' file not found}"
      - "{cannot find|unable to find library} -lcudnn*"
      - "undefined {symbol: |reference to *}cudnn{Backend*|Get*|Set*|Create*}"
      - any:
          - "{Could not load library libcudnn*|Unable to load any of *libcudnn*|CUDNN_STATUS_VERSION_MISMATCH}"
        needs_failure: true
    explanation: cuDNN is missing, or is another version than the one that torch was built with.
    fix: >-
      Load the same cuDNN module as at build time and take other copies out of LD_LIBRARY_PATH. To
      build, set CUDNN_INCLUDE_DIR and CUDNN_LIB_DIR, or USE_CUDNN=0.

  - id: cuda-glibc-mismatch
    explains: [host-compiler-too-new]
    match:
      - "mathcalls.h(<n>): error"
      - "bits/math-vector.h(<n>): error"
    explanation: This system's glibc headers are too new for this CUDA toolkit.
    fix: >-
      Load a newer CUDA (13 for glibc 2.41), or build in a container or a conda sysroot with an
      older glibc. An older GCC alone does not help.

  - id: rocm-version-mismatch
    match:
      - "undefined symbol: {hsa_*|hipblas*|rocblas_*|amd_comgr_*|rsmi_*|roctracer_*|hipGet*|hipGraph*|hipLaunch*}"
      - "version *{hip|ROCR|amd_comgr}_<n>* not {found|defined}"
      - "undefined reference to *@{hip|ROCR}_<n>"
      - any: ["error: {use of undeclared identifier|unknown type name} '{hipblas*|HIPBLAS*|rocblas_*|miopen*|HIP_R_*}'"]
        level: broad
    explanation: >-
      Parts of different ROCm versions are mixed, or this PyTorch does not support this ROCm
      version.
    fix: >-
      Load the one ROCm module that this release supports, to build and to run: ROCM_PATH, `which
      hipcc` and LD_LIBRARY_PATH must agree with torch.version.hip. Then delete the build directory.

  - id: cuda-api-mismatch
    level: broad
    explains: [library-not-found]
    match:
      - 'error: namespace "{thrust|cub|at_cuda_detail::cub}" has no member'
      - 'error: identifier "{cuda*|CUDA_*|CUBLAS*|CUSPARSE_*|CU_*|cusparse*|cublas*}" is undefined'
      - "error: '{CUDA|CUBLAS|CUBLASLT|CUSPARSE|CUFFT|CUDNN|CU}_* was not declared"
      - "struct cudaDeviceProp* has no member named"
      - any: ["CUDA_cublas_device_LIBRARY (ADVANCED)"]
        with: ["set to NOTFOUND"]
      - any: ["error: *{has no member|no member named|was not declared|has not been declared|does not name a type|unknown type name|undeclared identifier|is undefined}"]
        regex: '(\b(struct|union|enum|class) |[''"])(CU[a-z]\w+|cu[A-Z]\w+|cuda[A-Z]\w+|cu(blas|sparse|solver|fft|dnn|pti)(Lt|Dn)?[A-Z]\w+|nvml[A-Z]\w+)[''"]'
    explanation: >-
      The source uses a name that this CUDA toolkit lacks. The toolkit is probably newer or older
      than the source supports.
    fix: >-
      Load a CUDA version that this release supports, or use a release that supports this toolkit.
      Check that CUDA_HOME and `which nvcc` agree, and delete the build directory.

  - id: nvcc-broken
    level: broad
    match:
      - "Compiling the {CUDA|HIP} compiler identification source file"
      - "The {CUDA|HIP} compiler identification is unknown"
    explanation: >-
      CMake could not compile an empty GPU program. It may have picked another toolkit's compiler,
      or one that rejects this host compiler.
    fix: >-
      Set CUDACXX to $CUDA_HOME/bin/nvcc, and CUDAHOSTCXX to a GCC that this CUDA supports. Check
      that they compile an empty .cu file, then delete the build directory. On ROCm, check
      ROCM_PATH.

  - id: nvhpc-host-compiler
    explains: [nvcc-broken, compiler-broken]
    match:
      - "{Unsupported NVHPC compiler found|unsupported {NVC++|pgc++} configuration}"
      - "{nvc|nvc++|pgcc|pgc++}-Error-Unknown switch"
    explanation: >-
      The host compiler is NVHPC's nvc or nvc++, which its module puts in CC and CXX. PyTorch and its
      extensions need GCC's options, and nvcc refuses nvc.
    fix: Load a gcc module, export CC=gcc CXX=g++ CUDAHOSTCXX=g++, and delete the build directory.

  - id: gpu-arch-too-old
    match:
      - "{requires .target sm_*|not supported on .target|error: instruction not supported on this GPU}"
      - "error: '__builtin_amdgcn_*' needs target feature"
      - "only supports {Ampere|Hopper} GPUs or newer"
      - 'error: identifier "{__hfma2|__hadd2|__hmul2|__dp4a|__ldg|__nanosleep|__match_any_sync}" is undefined'
    explanation: >-
      This code needs a newer GPU architecture than the one that it is compiled for or runs on.
    fix: >-
      Take the old architectures out of TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH, or switch this
      feature off for them.

  - id: cuda-component-missing
    match:
      - "{cublas_v2|cublasLt|cusparse|cusolverDn|cusolver_common|nvrtc|curand|curand_kernel|cufft|cufile|cupti|nvml|cuda_profiler_api|crt/host_config|crt/host_defines|cuda_fp16}.h{: No such file|' file not found}"
      - "fatal error: {nv/target|cub/cub.cuh|thrust/*.h|cuda/std/*}: No such file"
      - "{cannot find|unable to find library} -l{cublas|cublasLt|cusparse|cusolver|cufft|curand|culibos|cupti|nvJitLink|cufile|nvrtc}"
      - "{cicc|ptxas|fatbinary|cudafe++}: {command not found|not found|No such file}"
      - any: ["CUDA_*_LIBRARY (ADVANCED)", "CUDA::{cublas|cublasLt|cudart|cufft|curand|cusparse|cusolver|nvrtc}<end>"]
        unless: ["CUDA_cublas_device_LIBRARY"]
        with: ["{set to NOTFOUND|but the target was not found}"]
    explanation: >-
      The part of CUDA named here is missing from the toolkit that the build uses, or is kept in
      another folder.
    fix: >-
      Use a complete toolkit as CUDA_HOME. NVIDIA's HPC SDK keeps the math libraries in math_libs: add
      that to CMAKE_PREFIX_PATH, CPATH and LIBRARY_PATH. In conda, install cuda-toolkit and not only
      cuda-nvcc.

  - id: nvtoolsext-removed
    match:
      - "Failed to find nvToolsExt"
      - "nvToolsExt.h{: No such file|' file not found}"
      - any: ["CUDA::nvToolsExt<end>", "LIBNVTOOLSEXT<end>"]
        with: ["{set to NOTFOUND|but the target was not found}"]
      - any: ["{cannot find|unable to find library} -lnvToolsExt"]
        level: broad
    explanation: >-
      This source wants the old NVTX library, libnvToolsExt, and did not find it in this CUDA toolkit.
      CUDA 12.9 dropped it.
    fix: >-
      Build a newer PyTorch, which uses the headers of nvtx3, or load an older CUDA. In conda, install
      cuda-nvtx-dev.

  - id: driver-library-not-linkable
    match:
      - "{cannot find|unable to find library} -l{cuda|nvidia-ml}"
      - any: ["libcuda.so.1, needed by *not found"]
        in_warnings: true
        needs_failure: true
      - "libcuda.so cannot found"
    explanation: >-
      The linker cannot find the GPU driver's library. This node has no driver, or the driver has no
      libcuda.so link.
    fix: >-
      Add $CUDA_HOME/lib64/stubs to LIBRARY_PATH (not to LD_LIBRARY_PATH). For Triton, set
      TRITON_LIBCUDA_PATH to a folder that has libcuda.so.
