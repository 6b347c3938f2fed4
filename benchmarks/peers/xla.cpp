// axpy as a handler of XLA's FFI, with the checks that an op makes.
#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <climits>

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Stream = struct CUstream_st*;

extern "C" int launch_axpy(float a, const float* x, const float* y, float* out, int n, void* stream);

static ffi::Error check(const Floats& x, const Floats& y, const Floats& out) {
  const auto shape = x.dimensions();
  for (const auto other : {y.dimensions(), out.dimensions()}) {
    if (!std::ranges::equal(shape, other)) return ffi::Error::InvalidArgument("the shapes differ");
  }
  return x.element_count() <= INT_MAX ? ffi::Error::Success() : ffi::Error::InvalidArgument("x is too large");
}

static ffi::Error launched(int status) {
  return status ? ffi::Error::Internal("the launch failed") : ffi::Error::Success();
}

static ffi::Error one(Stream stream, float a, Floats x, Floats y, ffi::Result<Floats> out) {
  if (ffi::Error error = check(x, y, *out); error.failure()) return error;
  return launched(launch_axpy(a, x.typed_data(), y.typed_data(), out->typed_data(), x.element_count(), stream));
}

static ffi::Error three(Stream stream, float a, Floats x, Floats y, ffi::Result<Floats> out, ffi::Result<Floats> work) {
  if (ffi::Error error = check(x, y, *out); error.failure()) return error;
  const int n = x.element_count();
  float *first = work->typed_data(), *second = first + n;
  return launched(launch_axpy(a, x.typed_data(), y.typed_data(), first, n, stream) ||
                  launch_axpy(a, x.typed_data(), first, second, n, stream) ||
                  launch_axpy(-a, x.typed_data(), second, out->typed_data(), n, stream));
}

static auto binding() {
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().Attr<float>("a").Arg<Floats>().Arg<Floats>().Ret<Floats>();
}

// With the trait, XLA records a handler's launches and replays them. Without it, XLA calls the handler each time.
XLA_FFI_DEFINE_HANDLER_SYMBOL(one_replayed, one, binding(), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(three_replayed, three, binding().Ret<Floats>(), {ffi::Traits::kCmdBufferCompatible});
XLA_FFI_DEFINE_HANDLER_SYMBOL(one_called, one, binding());
XLA_FFI_DEFINE_HANDLER_SYMBOL(three_called, three, binding().Ret<Floats>());
