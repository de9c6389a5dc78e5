// A thread that never waits inside MPI, and so can report for the threads that do.

#pragma once

#include <string>

#include "job/operation.hpp"

namespace torch_mpi::watchdog {

void start();

// Held around an MPI call that blocks, which can be neither cancelled nor given a timeout.
class BlockingCall {
 public:
  explicit BlockingCall(const Operation& operation);
  ~BlockingCall();
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;

  const Operation& operation;
  // Counted by the watchdog, so that the call itself need not read the clock.
  Clock::duration waited{};
  std::string failure;
};

// The error of a blocking call that has been given up and has not returned. Empty if there is none.
std::string stuckCall();

// Prints the message and ends every rank.
[[noreturn]] void abortJob(int status, const std::string& message);
bool isAborting();

// Aborts the job later, unless it is called off or replaced first.
void abortAfter(Clock::duration delay, int status, const std::string& message);
void callOffAbort();

}  // namespace torch_mpi::watchdog
