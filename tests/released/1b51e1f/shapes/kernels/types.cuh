#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
enum class Mode : short { A };
struct Pair { int a; double b; };
struct Unknown;
__global__ void k(const float* a, const volatile half* b, __nv_bfloat16 c, Mode d, Pair e, const float4* f, uint3 g,
                  void* h, Unknown* i, float (*j)[4], unsigned long long, cudaTextureObject_t l,
                  cudaSurfaceObject_t m, bool n, const Pair* o, __nv_fp8_e4m3 p, __nv_fp8_e5m2* q, char* r,
                  float** s, const float3* t, half2 u) {}
