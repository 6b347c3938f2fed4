"""What `lux tune` and `lux bench` share. Kernels run in a child process, the station, since one may crash or hang."""
