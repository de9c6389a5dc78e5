#include <torch/csrc/distributed/c10d/Backend.hpp>

extern "C" int backend_revision() { return C10D_REVISION; }
