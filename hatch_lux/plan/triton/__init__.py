"""Plans the compiles of Triton's kernels. Only Triton can tell their configs and which hints matter, so it takes rounds."""
