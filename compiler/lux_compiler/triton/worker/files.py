"""The files in a job's folder."""

JOB = "job.json"
REPLY = "reply.json"
CUBIN = "kernel.cubin"
LOG = "log.txt"

ABSENT_MODULES = "absent-modules"  # Among a job's sources: the outside modules to do without, one to a line.
