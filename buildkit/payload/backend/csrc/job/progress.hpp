// MPI moves data only while some thread is inside it. This one polls for sends and receives that
// nobody is waiting for, and answers the other ranks.
//
// Below MPI_THREAD_MULTIPLE the program may be inside MPI itself, so the thread calls MPI only
// while a send or receive is pending. Whoever waits for an operation answers the other ranks
// instead.

#pragma once

#include <memory>

namespace torch_mpi::progress {

// A send or receive that has not finished.
struct Pending {
  virtual ~Pending() = default;
  // Neither blocks. When the transfer ends, it calls `remove`.
  virtual void advance() = 0;
  virtual void cancelIfReceive() = 0;
  virtual bool isReceive() const = 0;
};

void start();

void add(std::shared_ptr<Pending> pending);
void remove(const Pending& pending);

struct Count {
  int sends = 0;
  int receives = 0;
};

// Returns what was pending beforehand.
Count advanceTransfers();
void cancelReceives();

// Returns whether the store had a request.
bool answerOtherRanks();

// The store is in use, so rank 0 must answer in the background at any thread level.
void keepAnswering();

}  // namespace torch_mpi::progress
