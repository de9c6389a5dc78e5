// The smallest program for which nvcc or hipcc runs both the host and the device compiler.
#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

__global__ void twice(float *values) { values[threadIdx.x] *= 2; }
