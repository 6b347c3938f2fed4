"""An entry point that runs as one part of a grid, and sees the whole.

WebGPU allows some 65,535 workgroups along an axis. So a longer grid is dispatched in parts along x, and a new entry
point calls the author's with the built-in values that it would have had in one dispatch.
"""

from __future__ import annotations

from typing import NamedTuple

from ...model.compilation import Sources
from ...model.signature import Field, Signature
from .. import bindings
from ..text.brackets import closing
from ..text.preprocessor import preprocess
from ..text.tokens import spell
from .comments import without_comments
from .members import Member, free_prefix, members_of, struct_named
from .module import Module
from .parser import parse
from .rendering import render


class Part(NamedTuple):
    code: str
    signature: Signature
    # Of its uniform, which has two u32: the part's first workgroup, and the number of them in the whole grid.
    binding: tuple[int, int]


def as_part(code: str, signature: Signature) -> Part:
    """`code` is what `compile` has made."""
    sources = Sources("part.wgsl", (("part.wgsl", without_comments(code)),))
    module = parse(preprocess(sources, {}, lenient=False, modular=True), lenient=False)
    prefix = free_prefix(module)
    entry_point = module.definitions.pop(signature.symbol)
    # Another entry point may have this binding too. That is allowed, since no pipeline has both.
    binding = 0, min({*range(len(signature.parameters) + 1)} - {field.binding[1] for field in signature.parameters})

    wrapper = _Wrapper(module, prefix, width=signature.fixed_block[0])
    parameters = members_of(entry_point)
    arguments = [wrapper.argument_for(parameter) for parameter in parameters]
    plain_parameters = ", ".join(f"{parameter.name}: {spell(parameter.type)}" for parameter in parameters)
    filters = (
        f"@diagnostic({spell(entry_point.attributes['diagnostic'])})" if "diagnostic" in entry_point.attributes else ""
    )
    lines = [
        render(module.extensions, module.tokens()),
        f"{filters} fn {entry_point.name}({plain_parameters})",
        render((), entry_point.value[closing(entry_point.value, 0) + 1 :]),
        f"@group(0) @binding({binding[1]}) var<uniform> {prefix}part: vec2<u32>;",
        f"@compute @workgroup_size{signature.fixed_block}",
        f"fn {prefix}main({', '.join(wrapper.parameters)}) {{ {entry_point.name}({', '.join(arguments)}); }}",
    ]
    uniform: list[Field] = bindings.uniform(f"{prefix}part", bindings.vector(bindings.scalar("uint32"), 2), binding)
    return Part(
        code="\n".join(lines),
        signature=signature.replace(symbol=f"{prefix}main", parameters=(*signature.parameters, *uniform)),
        binding=binding,
    )


class _Wrapper:
    """The parameters of the new entry point, and what it passes on."""

    def __init__(self, module: Module, prefix: str, width: int) -> None:
        self.parameters: list[str] = []
        self._module = module
        self._prefix = prefix
        self._width = width

    def argument_for(self, parameter: Member) -> str:
        if struct := struct_named(self._module, parameter.type):
            return f"{struct.name}({', '.join(map(self.argument_for, members_of(struct)))})"
        builtin = parameter.builtin
        name, part = self._prefix + builtin, f"{self._prefix}part"
        self.parameters.append(f"@builtin({builtin}) {name}: {spell(parameter.type)}")
        along_x = {
            "global_invocation_id": f"{name}.x + {part}.x * {self._width}u",
            "workgroup_id": f"{name}.x + {part}.x",
            "num_workgroups": f"{part}.y",
        }
        return f"vec3<u32>({along_x[builtin]}, {name}.yz)" if builtin in along_x else name
