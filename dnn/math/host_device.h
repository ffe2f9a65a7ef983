#pragma once

// Marks maths that CPU and GPU kernels share.
#ifdef __CUDACC__
#define GRAVEN_HOST_DEVICE __host__ __device__
#else
#define GRAVEN_HOST_DEVICE
#endif
