struct Pair { int a; float b; };
kernel void k(constant float& a, device const half4* b, device Pair* c, constant Pair& d, device int& e,
              texture2d<float> f [[texture(0)]], uint at [[thread_position_in_grid]]) {}
