// torch_mpi_backend._C. Only torch_mpi_backend/adapter.py calls it.

#include <pybind11/chrono.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "job/control.hpp"
#include "job/job.hpp"
#include "job/progress.hpp"
#include "python/store.hpp"
#include "source.hpp"
#include "tensors/buffers.hpp"
#include "tensors/group.hpp"

// torch has registered c10d::Backend and c10d::Store, so they need no classes here.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true);

PYBIND11_MODULE(_C, module) {
  namespace py = pybind11;
  using namespace torch_mpi;
  using std::chrono::milliseconds;
  using WithoutGil = py::call_guard<py::gil_scoped_release>;

  module.def(
      "join",
      [](milliseconds timeout, bool threadMultiple, int collectives, std::string gpuVendor,
         std::optional<bool> gpuAware, milliseconds exitWait, milliseconds heartbeatTimeout) {
        job::join({threadMultiple, static_cast<job::Collectives>(collectives), std::move(gpuVendor),
                   gpuAware, exitWait, heartbeatTimeout},
                  timeout);
        return std::pair(control::world().rank(), control::world().size());
      },
      py::arg("timeout"), py::arg("thread_multiple"), py::arg("collectives"), py::arg("gpu_vendor"),
      py::arg("gpu_aware"), py::arg("exit_wait"), py::arg("heartbeat_timeout"), WithoutGil());
  module.def(
      "make_group",
      [](const std::string& name, const std::vector<int>& ranks, milliseconds timeout,
         c10d::Backend* source) {
        return makeGroup(name, ranks, timeout,
                         c10::intrusive_ptr<c10d::Backend>::reclaim_copy(source));
      },
      WithoutGil());
  module.def("make_store", makeStore);
  module.def("serve_store", progress::keepAnswering);
  module.def("host_copies", hostCopies);
  module.def("python_exits", job::pythonExits, WithoutGil());
  if (createSourceBackend != nullptr) {
    module.def("create_source_backend", createSourceBackend, WithoutGil());
  }
  // A source's backend makes its own MPI calls while it creates a group.
  module.def("with_mpi_access", [](const py::function& create) {
    std::optional<mpi::Access> access;
    {
      const py::gil_scoped_release others;
      access.emplace();
    }
    return create();
  });
}
