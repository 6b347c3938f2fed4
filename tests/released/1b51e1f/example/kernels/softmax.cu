template <class T = float> __global__ void softmax(T* out) { *out = T(1); }
