#include "types.cuh"
