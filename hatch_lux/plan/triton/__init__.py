"""Plans the compiles of Triton's kernels, in rounds. Only Triton can tell their configs, and which hints matter."""
