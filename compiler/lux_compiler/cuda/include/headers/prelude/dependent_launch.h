// The two functions of programmatic dependent launch, which nvcc has with no header.
// Code for a target before sm_90 is never started early, so there they have nothing to do.
// They are templates so that they give way to the toolkit's own, in a file that includes those.

template <class = void> __device__ __forceinline__ void cudaGridDependencySynchronize() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class = void> __device__ __forceinline__ void cudaTriggerProgrammaticLaunchCompletion() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
