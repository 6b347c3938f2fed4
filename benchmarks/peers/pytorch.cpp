// axpy as a pybind11 extension and as a TORCH_LIBRARY op, with the checks that an op makes.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream);

static void check(const at::Tensor& tensor, const at::Tensor& first) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device() == first.device(), "needs to be on the device of x");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat && tensor.is_contiguous(), "needs to be contiguous float32");
}

static void launch(double a, const at::Tensor& x, const at::Tensor& y, const at::Tensor& out, int64_t n) {
  TORCH_CHECK(n <= INT_MAX, "n is too large");
  const c10::cuda::CUDAGuard guard(x.device());
  const auto stream = c10::cuda::getCurrentCUDAStream().stream();
  const int status = launch_axpy(a, x.const_data_ptr<float>(), y.const_data_ptr<float>(), out.data_ptr<float>(), n, stream);
  TORCH_CHECK(status == 0, "the launch failed");
}

static void axpy_into(double a, const at::Tensor& x, const at::Tensor& y, const at::Tensor& out, int64_t n) {
  check(x, x), check(y, x), check(out, x);
  launch(a, x, y, out, n);
}

static at::Tensor axpy_new(const at::Tensor& x, const at::Tensor& y, double a) {
  check(x, x), check(y, x);
  TORCH_CHECK(x.sizes() == y.sizes(), "the shapes differ");
  at::Tensor out = at::empty_like(x);
  launch(a, x, y, out, x.numel());
  return out;
}

PYBIND11_MODULE(pytorch_peer, module) { module.def("axpy_new", &axpy_new); }

TORCH_LIBRARY(peer, library) {
  library.def("axpy_into(float a, Tensor x, Tensor y, Tensor(a!) out, int n) -> ()");
  library.def("axpy_new(Tensor x, Tensor y, float a) -> Tensor");
}

TORCH_LIBRARY_IMPL(peer, CUDA, library) {
  library.impl("axpy_into", &axpy_into);
  library.impl("axpy_new", &axpy_new);
}
