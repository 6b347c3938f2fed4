"""Prints the public attributes of each parameter of the package `shapes`, as JSON."""

import json

from shapes._kernels import registry

PLAIN = "name kind dtype writable type size align count offset binding minimum".split()


def attributes(parameter):
    members = [attributes(member) for member in parameter.members]
    return {**{name: getattr(parameter, name) for name in PLAIN}, "members": members, "str": str(parameter)}


for backend in ("cuda", "webgpu", "metal"):
    for kernel in registry(backend):
        for parameter in kernel.parameters:
            print(json.dumps([kernel.name, attributes(parameter)]))
