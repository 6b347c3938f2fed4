// A pybind11 extension and TORCH_LIBRARY ops, with the checks that an op makes.
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

#include "conv.h"

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream);
extern "C" int launch_scale(const float* x, const float* y, float* out, int n, void* stream);
extern "C" int launch_conv(const ConvParams* p, void* stream);

static void check(const at::Tensor& tensor, const at::Tensor& first) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device() == first.device(), "needs to be on the device of x");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat && tensor.is_contiguous(), "needs to be contiguous float32");
  TORCH_CHECK(!tensor.is_neg() && !(tensor.requires_grad() && at::GradMode::is_enabled()), "needs to be plain");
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
  if (!out.is_inference()) out.unsafeGetTensorImpl()->bump_version();
}

static at::Tensor axpy_new(const at::Tensor& x, const at::Tensor& y, double a) {
  check(x, x), check(y, x);
  TORCH_CHECK(x.sizes() == y.sizes(), "the shapes differ");
  at::Tensor out = at::empty_like(x);
  launch(a, x, y, out, x.numel());
  return out;
}

static at::Tensor three_launches(const at::Tensor& x, const at::Tensor& y, double a) {
  check(x, x), check(y, x);
  TORCH_CHECK(x.sizes() == y.sizes() && x.numel() <= INT_MAX, "the shapes differ, or are too large");
  const int n = x.numel();
  const c10::cuda::CUDAGuard guard(x.device());
  const auto stream = c10::cuda::getCurrentCUDAStream().stream();
  at::Tensor workspace = at::empty({2, n}, x.options()), out = at::empty_like(x);
  const float* xs = x.const_data_ptr<float>();
  float *first = workspace.data_ptr<float>(), *second = first + n;
  int status = launch_axpy(a, xs, y.const_data_ptr<float>(), first, n, stream);
  status |= launch_axpy(a, xs, first, second, n, stream);
  status |= launch_axpy(-a, xs, second, out.data_ptr<float>(), n, stream);
  TORCH_CHECK(status == 0, "a launch failed");
  return out;
}

static at::Tensor product(const at::Tensor& x, const at::Tensor& y) {
  check(x, x), check(y, x);
  TORCH_CHECK(x.sizes() == y.sizes() && x.numel() <= INT_MAX, "the shapes differ, or are too large");
  const c10::cuda::CUDAGuard guard(x.device());
  const auto stream = c10::cuda::getCurrentCUDAStream().stream();
  at::Tensor out = at::empty_like(x);
  const int status =
      launch_scale(x.const_data_ptr<float>(), y.const_data_ptr<float>(), out.data_ptr<float>(), x.numel(), stream);
  TORCH_CHECK(status == 0, "the launch failed");
  return out;
}

static void check_strided(const at::Tensor& tensor, const at::Tensor& first, int64_t rank) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device() == first.device(), "needs to be on the device of x");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat && tensor.dim() == rank, "needs float32, of another rank");
}

static int narrow(int64_t number) {
  TORCH_CHECK(number <= INT_MAX, "a size is too large");
  return number;
}

static at::Tensor conv(const at::Tensor& x, const at::Tensor& weight, const std::optional<at::Tensor>& bias) {
  check_strided(x, x, 3), check_strided(weight, x, 2);
  ConvParams p{};
  p.batch = narrow(x.size(0)), p.dim = narrow(x.size(1)), p.length = narrow(x.size(2)), p.taps = narrow(weight.size(1));
  TORCH_CHECK(weight.size(0) == p.dim && 2 <= p.taps && p.taps <= 4, "weight has a wrong shape");
  if ((p.has_bias = bias.has_value())) {
    check_strided(*bias, x, 1);
    TORCH_CHECK(bias->size(0) == p.dim, "bias has a wrong shape");
    p.bias = bias->const_data_ptr<float>(), p.bias_stride = narrow(bias->stride(0));
  }
  at::Tensor out = at::empty_like(x);
  p.x = x.const_data_ptr<float>(), p.weight = weight.const_data_ptr<float>(), p.out = out.data_ptr<float>();
  p.x_batch_stride = narrow(x.stride(0)), p.x_dim_stride = narrow(x.stride(1)), p.x_length_stride = narrow(x.stride(2));
  p.weight_dim_stride = narrow(weight.stride(0)), p.weight_tap_stride = narrow(weight.stride(1));
  p.out_batch_stride = narrow(out.stride(0)), p.out_dim_stride = narrow(out.stride(1));
  p.out_length_stride = narrow(out.stride(2));
  p.elements = narrow(x.numel()), p.rows = p.batch * p.dim, p.row_bytes = narrow(x.size(2) * x.itemsize());
  p.padding = p.taps - 1, p.padded_length = p.length + p.padding, p.last = p.length - 1;
  p.chunks = (p.length + 127) / 128, p.tail = p.length % 128, p.even_taps = p.taps + p.taps % 2;
  p.threads_per_row = std::min(p.chunks * 128, 256), p.scale = 1;
  const c10::cuda::CUDAGuard guard(x.device());
  TORCH_CHECK(launch_conv(&p, c10::cuda::getCurrentCUDAStream().stream()) == 0, "the launch failed");
  return out;
}

PYBIND11_MODULE(pytorch_peer, module) {
  module.def("axpy_into", &axpy_into);
  module.def("axpy_new", &axpy_new);
  module.def("three_launches", &three_launches);
  module.def("product", &product);
  module.def("conv", &conv);
}

TORCH_LIBRARY(peer, library) {
  library.def("axpy_into(float a, Tensor x, Tensor y, Tensor(a!) out, int n) -> ()");
  library.def("axpy_new(Tensor x, Tensor y, float a) -> Tensor");
}

TORCH_LIBRARY_IMPL(peer, CUDA, library) {
  library.impl("axpy_into", &axpy_into);
  library.impl("axpy_new", &axpy_new);
}
