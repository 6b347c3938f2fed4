"""Generated packages and kernels with no build step: which backend, variant and binary a call gets."""
