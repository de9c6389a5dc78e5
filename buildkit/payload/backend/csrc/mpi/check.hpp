#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>

#include "errors.hpp"

namespace torch_mpi::mpi {

inline void check(int status) {
  if (status == MPI_SUCCESS) {
    return;
  }
  int kind = 0;
  MPI_Error_class(status, &kind);
  if (kind == MPI_ERR_TRUNCATE) {
    throw Failure("another rank sent more data than this one expected. Give them equal sizes");
  }
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(status, words.data(), &length);
  std::replace(words.begin(), words.end(), '\n', ' ');
  throw Failure(text("MPI reported ", words.data()));
}

}  // namespace torch_mpi::mpi
