__global__ void forward(float* out) { *out = 1; }
