// axpy through apache-tvm-ffi, with the checks that an op makes.
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <climits>

using tvm::ffi::Tensor;
using tvm::ffi::TensorView;

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream);

static void check(TensorView tensor, TensorView first) {
  const DLDataType dtype = tensor.dtype();
  TVM_FFI_ICHECK(tensor.device().device_type == kDLCUDA && tensor.device().device_id == first.device().device_id);
  TVM_FFI_ICHECK(dtype.code == kDLFloat && dtype.bits == 32 && tensor.IsContiguous());
}

static Tensor axpy_new(TensorView x, TensorView y, double a) {
  check(x, x), check(y, x);
  const auto shape = x.shape(), other = y.shape();
  TVM_FFI_ICHECK(std::equal(shape.begin(), shape.end(), other.begin(), other.end()) && x.numel() <= INT_MAX);
  Tensor out = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, shape, x.dtype(), x.device());
  void* stream = TVMFFIEnvGetStream(kDLCUDA, x.device().device_id);
  const auto floats = [](const auto& tensor) { return static_cast<float*>(tensor.data_ptr()); };
  TVM_FFI_ICHECK(launch_axpy(a, floats(x), floats(y), floats(out), x.numel(), stream) == 0);
  return out;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(axpy_new, axpy_new);
