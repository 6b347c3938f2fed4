// Steps on 8-bit gray images. They work in integers, so every backend gives the same bytes.

__device__ size_t thread_index() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// A 5 x 5 binomial blur with clamped edges. It needs one thread for each pixel.
__global__ void blur(const unsigned char* image, unsigned char* out, int rows, int columns) {
  const size_t pixel = thread_index();
  if (pixel >= size_t(rows) * columns) return;
  const int row = pixel / columns, column = pixel % columns;
  const unsigned weights[] = {1, 4, 6, 4, 1};
  unsigned total = 0;
  for (int down = 0; down < 5; ++down) {
    const unsigned char* line = image + size_t(min(max(row + down - 2, 0), rows - 1)) * columns;
    for (int across = 0; across < 5; ++across)
      total += weights[down] * weights[across] * line[min(max(column + across - 2, 0), columns - 1)];
  }
  out[pixel] = (total + 128) / 256;
}

// Adds to counts[v] the number of pixels that have the value v. Any grid gives the right result.
__global__ void histogram(const unsigned char* image, unsigned* counts, unsigned n) {
  __shared__ unsigned of_block[256];
  for (unsigned value = threadIdx.x; value < 256; value += blockDim.x) of_block[value] = 0;
  __syncthreads();
  for (size_t pixel = thread_index(); pixel < n; pixel += size_t(gridDim.x) * blockDim.x)
    atomicAdd(&of_block[image[pixel]], 1u);
  __syncthreads();
  for (unsigned value = threadIdx.x; value < 256; value += blockDim.x) atomicAdd(&counts[value], of_block[value]);
}

// The table that spreads a histogram evenly, from 0 for its darkest value to 255. It needs 256 threads.
__global__ void levels(const unsigned* counts, unsigned char* table) {
  const size_t level = thread_index();
  if (level >= 256) return;
  unsigned below = 0, all = 0;  // Neither counts the darkest value.
  bool is_past_darkest = false;
  for (unsigned value = 0; value < 256; ++value) {
    if (is_past_darkest) all += counts[value];
    if (value == level) below = all;
    is_past_darkest |= counts[value] > 0;
  }
  const unsigned shift = all >> 24 ? 8 : 0;  // So that 255 times a count fits in 32 bits.
  below >>= shift;
  all >>= shift;
  table[level] = all ? (255 * below + all / 2) / all : level;
}

// out[i] = table[image[i]]. It needs one thread for each pixel.
__global__ void remap(const unsigned char* image, const unsigned char* table, unsigned char* out, unsigned n) {
  const size_t pixel = thread_index();
  if (pixel < n) out[pixel] = table[image[pixel]];
}
