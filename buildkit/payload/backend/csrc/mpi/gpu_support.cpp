#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <optional>

#include "mpi/check.hpp"
#include "mpi/library.hpp"

namespace torch_mpi::mpi {
namespace {

bool isSwitchedOn(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string(value) == "1";
}

GpuSupport askVariable(const char* library, const char* variable) {
  if (isSwitchedOn(variable)) {
    return {GpuSupport::Yes, ""};
  }
  return {GpuSupport::No, text(library, " needs ", variable, "=1")};
}

// The functions are looked up at run time, since a cluster may swap in another build of its MPI.
std::optional<bool> askFunction(const std::string& vendor) {
  int major = 0;
  int minor = 0;
  check(MPI_Get_version(&major, &minor));
  void* const mpich = dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support");
  // MPICH 3.4 aborts when it is asked about HIP.
  if (mpich != nullptr && (vendor != "rocm" || major >= 4)) {
    // MPIX_GPU_SUPPORT_CUDA, _ZE and _HIP.
    const int type = vendor == "cuda" ? 0 : vendor == "xpu" ? 1 : 2;
    int supported = 0;
    if (reinterpret_cast<int (*)(int, int*)>(mpich)(type, &supported) == MPI_SUCCESS) {
      return supported != 0;
    }
  }
  if (void* const query = dlsym(RTLD_DEFAULT, text("MPIX_Query_", vendor, "_support").c_str())) {
    return reinterpret_cast<int (*)()>(query)() == 1;
  }
  return std::nullopt;
}

}  // namespace

GpuSupport askAboutGpus(const std::string& vendor) {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  check(MPI_Get_library_version(version.data(), &length));
  const std::string library(version.data());
  const auto is = [&](const char* name) { return library.find(name) != std::string::npos; };

  if (is("CRAY MPICH")) {
    return askVariable("Cray MPICH", "MPICH_GPU_SUPPORT_ENABLED");
  }
  if (is("MVAPICH2")) {
    return askVariable("MVAPICH2", vendor == "rocm" ? "MV2_USE_ROCM" : "MV2_USE_CUDA");
  }
  const std::string name = library.substr(0, library.find_first_of(",\n"));
  // Open MPI reduces ROCm memory only through UCC, which is off by default.
  const bool isPointToPointOnly =
      is("Open MPI") && vendor == "rocm" && !isSwitchedOn("OMPI_MCA_coll_ucc_enable");
  const std::optional<bool> answer = askFunction(vendor);
  if (!answer) {
    return {GpuSupport::Unknown, text(name, " cannot be asked about ", vendor), isPointToPointOnly};
  }
  const auto verdict = *answer ? GpuSupport::Yes : GpuSupport::No;
  return {verdict, text(name, " reports no ", vendor, " support"), isPointToPointOnly};
}

}  // namespace torch_mpi::mpi
