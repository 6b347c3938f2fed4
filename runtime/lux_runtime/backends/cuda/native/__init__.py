"""The runtime's side of the native launcher, a C module that a build can embed. It runs fast paths."""
