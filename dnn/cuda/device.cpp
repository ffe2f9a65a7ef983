#include "dnn/cuda/device.h"

#include <cstdlib>

#include "dnn/cuda/stream.h"

namespace graven::dnn::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

void require_driver_and_device(int ordinal) {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  require(driver != 0, "no NVIDIA driver is installed");
  require(driver / 1000 >= CUDART_VERSION / 1000,
          "the NVIDIA driver supports CUDA {}, but the plug-in needs CUDA {}", driver / 1000,
          CUDART_VERSION / 1000);
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  require(status != cudaErrorNoDevice, "no NVIDIA GPU is visible");
  check(status, "counting the GPUs");
  require(ordinal < count, "the GPUs are numbered 0 to {}", count - 1);
}

// With no more than every supported card has.
Hardware as_oldest_card(Hardware hardware) {
  constexpr int kLeastSharedBytes = 99 << 10;
  hardware.has_clusters = hardware.has_warpgroups = false;
  hardware.shared_bytes = kLeastSharedBytes;
  return hardware;
}

}  // namespace

CudaDevice::CudaDevice(int ordinal, bool tf32, KernelTable kernels, Libraries libraries)
    : Device(std::move(kernels)), ordinal_(ordinal), tf32_(tf32), libraries_(std::move(libraries)) {
  require_driver_and_device(ordinal);
  const DeviceScope scope(ordinal);
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, ordinal), "asking for the GPU's properties");
  const std::string_view name = gpu.name;
  architecture_ = gpu.major * 10 + gpu.minor;
  require(architecture_ >= kOldestArchitecture,
          "{} has compute capability {}.{}, but the plug-in needs 8.0 or later", name, gpu.major, gpu.minor);
  const cudaError_t status = find_features(profile_.hardware);
  require(status != cudaErrorNoKernelImageForDevice,
          "the plug-in has no code for {}; add {} to GRAVEN_CUDA_ARCHITECTURES", name, architecture_);
  check(status, "loading the kernels");
  profile_.hardware.multiprocessors = gpu.multiProcessorCount;
  profile_.hardware.shared_bytes = static_cast<int>(gpu.sharedMemPerBlockOptin);
  // The cards for data centres, which have the minor version 0, multiply TF32 at least twice as fast as
  // others.
  profile_.hardware.has_fast_tf32 = gpu.minor == 0 && gpu.major < 12;
  const bool acts_as_oldest = std::getenv("GRAVEN_CUDA_COMPUTE_80") != nullptr;
  if (acts_as_oldest) profile_.hardware = as_oldest_card(profile_.hardware);
  identity_ = fmt::format("cuda: {}{}, {}{}", name, acts_as_oldest ? " as compute_80" : "",
                          libraries_.versions, tf32 ? ", TF32" : "");
}

bool CudaDevice::reaches(const void* data) const {
  if (data == nullptr || reinterpret_cast<uintptr_t>(data) % kVectorBytes != 0) return false;
  const DeviceScope scope(ordinal_);
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "locating a tensor");
  return attributes.type == cudaMemoryTypeDevice && attributes.device == ordinal_;
}

Buffer CudaDevice::allocate(int64_t bytes) const {
  const DeviceScope scope(ordinal_);
  void* data = nullptr;
  const cudaError_t status = cudaMalloc(&data, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "asking for the free memory");
    fail("the GPU is out of memory: {} bytes are needed, and {} of {} are free", bytes, free, total);
  }
  check(status, "allocating memory");
  return {static_cast<std::byte*>(data), Destroy<cudaFree>()};
}

std::unique_ptr<Stream> CudaDevice::make_stream() const {
  return std::make_unique<CudaStream>(ordinal_, profile_.hardware);
}

}  // namespace graven::dnn::cuda
