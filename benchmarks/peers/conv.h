// The parameters of a small causal convolution: 30 fields, as in the structs of real extensions.
#pragma once

struct ConvParams {
  const float *x, *weight, *bias;
  float* out;
  int batch, dim, length, taps;
  int x_batch_stride, x_dim_stride, x_length_stride;
  int weight_dim_stride, weight_tap_stride, bias_stride;
  int out_batch_stride, out_dim_stride, out_length_stride;
  int rows, elements, row_bytes, padding, padded_length, last, chunks, tail, even_taps, threads_per_row;
  float scale;
  bool activate, has_bias;
};
