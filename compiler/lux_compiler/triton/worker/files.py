"""The files in a job's folder."""

JOB = "job.json"
REPLY = "reply.json"
CUBIN = "kernel.cubin"
LOG = "log.txt"
