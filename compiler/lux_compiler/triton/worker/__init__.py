"""The process that runs Triton and the files of the author. It imports only the standard library and Triton."""
