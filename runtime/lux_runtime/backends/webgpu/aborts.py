"""Some valid WGSL and some damaged SPIR-V make wgpu abort the process. Such code is tried in a child first."""

from __future__ import annotations

import os
import re
import sys

from ...compiler import disk_cache
from ...model.errors import CompileError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ...model.compilation import Compiled
    from ...model.signature import Signature

_POINTER_PARAMETER = re.compile(rb"\bptr\s*<")  # All WGSL that is known to abort has one.
_CHILD = """\
import sys, wgpu
entry_point, target, *features = sys.argv[1:]
adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
device = adapter.request_device_sync(required_features=[name for name in features if name in adapter.features])
code = sys.stdin.buffer.read()
print("ready", flush=True)
try:
    module = device.create_shader_module(code=code if target else code.decode())
    device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": entry_point})
except wgpu.GPUError:
    pass
"""


def try_in_child_process(compiled: Compiled, signature: Signature, path: str) -> None:
    """Raises CompileError if making the pipeline aborts. A pass is kept in the disk cache."""
    is_spirv = bool(compiled.targets)
    has_no_interpreter = getattr(sys, "frozen", False)
    if has_no_interpreter or not (is_spirv or _POINTER_PARAMETER.search(compiled.data)):
        return
    key = disk_cache.digest("does not abort", sys.modules["wgpu"].__version__, compiled.data, signature.symbol)
    if disk_cache.get(key) is not None:
        return
    import subprocess

    command = [sys.executable, "-P", "-c", _CHILD, signature.symbol, "".join(compiled.targets), *signature.features]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "RUST_BACKTRACE": "0"}
    child = subprocess.run(command, input=compiled.data, capture_output=True, env=environment, check=False)
    if b"ready" not in child.stdout:
        return  # It found no device, which says nothing of the code.
    if child.returncode:
        raise abort_error(path, signature.name, child.stderr.decode(errors="replace"))
    disk_cache.put(key, b"")


def abort_error(path: str, entry_point: str, output: str) -> CompileError:
    """`output` is what the process printed before it died."""
    message = f"wgpu aborts while it compiles {entry_point}"
    if panic := re.search(r"panicked at [^\n]*\n([^\n]*)", output):
        message += f" ({panic[1].strip()})"
    message += "."
    if path.lower().endswith(".wgsl"):
        message += " One known cause is passing a function a pointer into an array of arrays, as in f(&m[i])."
    return CompileError.at(path, None, message)
