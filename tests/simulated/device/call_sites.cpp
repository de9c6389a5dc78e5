// Lists the places at which one library waits for the device, and ignores the waits of one place.
// That has the effect of deleting the wait from the library, without compiling it again.
#include <dlfcn.h>
#include <execinfo.h>

#include <mutex>
#include <set>
#include <sstream>
#include <string>

namespace simulated {
namespace {

std::mutex mutex;
std::string library, ignored;
std::set<std::string> seen;

}  // namespace

// A call site is the device's function, then the offsets of the library's return addresses.
bool is_ignored(const char* call) {
  std::lock_guard lock(mutex);
  if (library.empty()) return false;
  void* frames[32];
  std::ostringstream site(call, std::ios::ate);
  int depth = 0;
  for (int i = 0, count = backtrace(frames, 32); i < count && depth < 2; ++i) {
    Dl_info found;
    if (dladdr(frames[i], &found) && library == found.dli_fname) {
      site << ' ' << std::hex << (char*)frames[i] - (char*)found.dli_fbase - 1;
      ++depth;
    }
  }
  if (depth == 0) return false;
  seen.insert(site.str());
  return site.str() == ignored;
}

extern "C" void simulated_watch(const char* path, const char* site_to_ignore) {
  std::lock_guard lock(mutex);
  library = path, ignored = site_to_ignore;
  seen.clear();
}

extern "C" const char* simulated_call_sites() {
  static std::string lines;
  std::lock_guard lock(mutex);
  lines.clear();
  for (const auto& site : seen) lines += site + '\n';
  return lines.c_str();
}

}  // namespace simulated
