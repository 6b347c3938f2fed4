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

static void launch(double a, TensorView x, TensorView y, TensorView out, int64_t n) {
  TVM_FFI_ICHECK(n <= INT_MAX);
  void* stream = TVMFFIEnvGetStream(kDLCUDA, x.device().device_id);
  const auto floats = [](TensorView tensor) { return static_cast<float*>(tensor.data_ptr()); };
  TVM_FFI_ICHECK(launch_axpy(a, floats(x), floats(y), floats(out), n, stream) == 0);
}

static void axpy_into(double a, TensorView x, TensorView y, TensorView out, int64_t n) {
  check(x, x), check(y, x), check(out, x);
  launch(a, x, y, out, n);
}

static Tensor axpy_new(TensorView x, TensorView y, double a) {
  check(x, x), check(y, x);
  const auto shape = x.shape(), other = y.shape();
  TVM_FFI_ICHECK(std::equal(shape.begin(), shape.end(), other.begin(), other.end()));
  Tensor out = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, shape, x.dtype(), x.device());
  launch(a, x, y, out, x.numel());
  return out;
}

TVM_FFI_DLL_EXPORT_TYPED_FUNC(axpy_into, axpy_into);
TVM_FFI_DLL_EXPORT_TYPED_FUNC(axpy_new, axpy_new);
