/* Where the simulated device's memory is. The device and the MPI layer share this file.

   Tensors hold addresses in a range that the host can neither read nor write. The bytes are in a
   second range, which only the device's kernels and a GPU-aware MPI know about. */
#pragma once
#include <stdint.h>

#define DEVICE_START ((uintptr_t)0x200000000000)
#define DEVICE_BYTES ((uintptr_t)16 << 30)

static inline int is_on_device(const void *address) {
  return (uintptr_t)address - DEVICE_START < DEVICE_BYTES;
}

/* Where the bytes at `address` really are. A host address is returned unchanged. */
static inline void *accessible(const void *address) {
  return (void *)((uintptr_t)address + (is_on_device(address) ? DEVICE_BYTES : 0));
}
