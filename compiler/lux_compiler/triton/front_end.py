"""A request becomes a job for a worker, and the worker's reply becomes the result."""

import json
import re
import signal
from typing import Any

from lux_runtime.model import dtypes, targets
from lux_runtime.model.compilation import Compiled, Request
from lux_runtime.model.errors import CompileError
from lux_runtime.model.triton import OPTIONS, PTX_TARGET, TritonInterface, constant_value, max_shared_bytes, split_hint

from . import installed, pool, reflection

_LINE_INFO_OPTIONS = frozenset(("-lineinfo", "--generate-line-info"))
_TUPLE = re.compile(r"tuple\[(?:(?P<count>\d+)|(?P<fields>\w+(?:,\w+)*))\]")
_DESCRIPTOR = re.compile(r"descriptor<(?P<dtype>\w+)\[(?P<block>\d+(?:,\d+)*)\]>")
# A fault of the compiler's own comes again. Any other end, such as a kill for want of memory, may not.
_LASTING_CRASHES = (-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGFPE)
_QUOTED_CHARACTERS = 1500


def compile(request: Request) -> Compiled:
    result = Compiled(data=b"", signatures=(), compiler=installed.triton_version())
    try:
        job = _job(request)
    except CompileError as error:
        return _failed(request, result, error)
    outcome = pool.run(job, _variables(request))
    reply = outcome.reply
    if not reply and outcome.status not in _LASTING_CRASHES:
        raise _crash(request, outcome)
    if not reply:
        return _failed(request, result, _crash(request, outcome))

    imports = tuple((module, installed.version_of(module)) for module in reply["imports"])
    result = result.replace(system_headers=imports)
    if "error" in reply:
        return _failed(request, result, CompileError.at(**reply["error"]))
    if request.is_dry_run:
        interfaces = [TritonInterface.from_plain(plain) for plain in reply["interfaces"]]
        plain = [interface.replace(targets=(request.target,)).to_plain() for interface in interfaces]
        return result.replace(data=json.dumps(plain).encode(), targets=(request.target,))
    return reflection.with_binary(result, request, reply, outcome.cubin)


def _failed(request: Request, result: Compiled, error: CompileError) -> Compiled:
    if not request.keeps_failure:
        raise error
    return result.replace(failure=str(error))


def _crash(request: Request, outcome: pool.Outcome) -> CompileError:
    how = f"signal {-outcome.status}" if outcome.status < 0 else f"exit status {outcome.status}"
    subject = ", ".join(request.entry_points) or "this file"
    message = f"Triton crashed on {subject} for {request.target}, with {how}\n{outcome.log[-_QUOTED_CHARACTERS:]}"
    return CompileError.at(request.sources.main, None, message.strip())


def _variables(request: Request) -> dict[str, str]:
    variables = {}
    if _LINE_INFO_OPTIONS.isdisjoint(request.settings.options):
        variables["TRITON_DISABLE_LINE_INFO"] = "1"
    for name, value in request.settings.defines:
        variables[name] = str(int(value) if isinstance(value, bool) else value)
    return variables


def _job(request: Request) -> dict[str, Any]:
    sources = request.sources
    target = PTX_TARGET if targets.is_ptx(request.target) else request.target
    job = {
        "main": sources.main,
        "files": dict(sources.files),
        "roots": sources.include_dirs,
        "capability": targets.split(target)[0],
        "shared_bytes": max_shared_bytes(target),
        "names": request.entry_points,
        "options": OPTIONS,
    }
    if request.is_dry_run:
        return {**job, "names": request.entry_points or _all_kernels(request)}
    if len(request.entry_points) != 1:
        raise CompileError.at(sources.main, None, "Triton compiles one kernel at a time: name one entry point")
    params = {}
    for name, text in request.specialization.params:
        try:
            params[name] = _parsed(str(text))
        except ValueError:
            message = f"{request.entry_points[0]} is given {name} = {text}, which is neither a type nor a constant"
            raise CompileError.at(sources.main, None, message) from None
    return {**job, "params": params}


def _all_kernels(request: Request) -> list[str]:
    from . import scan

    return [declaration.name for declaration in scan.declarations(request)]


def _parsed(text: str) -> dict[str, Any]:
    """Return the kind of a param's text, and its parts."""
    type_, hint = split_hint(text)
    if type_.removeprefix("*") in dtypes.SIZES:
        return {"kind": "value", "text": text, "type": type_, "hint": hint}
    if match := _TUPLE.fullmatch(text):
        fields = match["fields"].split(",") if match["fields"] else []
        return {"kind": "tuple", "text": text, "count": int(match["count"] or len(fields)), "fields": fields}
    if match := _DESCRIPTOR.fullmatch(text):
        return {"kind": "descriptor", "text": text, "dtype": match["dtype"], "block": match["block"].split(",")}
    constant_value(text)
    return {"kind": "constant", "text": text}
