"""The kernels of a module, and the plain form of each one's `TritonInterface`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction, get_jit_fn_file_line

from . import host_code, texts
from .errors import Refusal

Plain = dict[str, Any]

_MOST_WRAPPERS = 16


def innermost(module: ModuleType, name: str) -> Any:
    """Return the `@triton.jit` function of this name, without its decorators."""
    if name not in vars(module):
        raise Refusal(f"it defines no kernel {name} for this target")
    kernel = _layers(vars(module)[name])[-1]
    if not isinstance(kernel, JITFunction):
        message = f"{name} is a {type(kernel).__name__}, in which no @triton.jit function can be found"
        raise Refusal(message, _path_of(module), host_code.line_of_definition(_path_of(module), name))
    return kernel


def interfaces(module: ModuleType, names: Sequence[str], options: Collection[str]) -> list[Plain]:
    found = []
    for name in names:
        if _is_in_a_branch_not_taken(module, name):
            continue
        interface: Plain = {"name": name}
        path, line = _path_of(module), None
        try:
            kernel = innermost(module, name)
            path, line = get_jit_fn_file_line(kernel)
            interface["parameters"] = [_parameter(parameter) for parameter in kernel.params]
            keywords = {*kernel.arg_names, *options}
            interface["decorators"] = [_decorator(layer, keywords) for layer in _layers(vars(module)[name])[:-1]]
            if kernel.pre_run_hooks:
                raise Refusal(f"its pre-run hook {_name_of(kernel.pre_run_hooks[0])} cannot be kept")
        except Refusal as refusal:
            place = filter(None, (refusal.path or path, refusal.line or line))
            interface["problem"] = f"{':'.join(map(str, place))}: {name}: {refusal}"
        found.append(interface)
    return found


def _path_of(module: Any) -> str:
    return str(module.__spec__.origin)


def _is_in_a_branch_not_taken(module: ModuleType, name: str) -> bool:
    is_a_kernel = isinstance(_layers(vars(module).get(name))[-1], JITFunction)
    return not is_a_kernel and not host_code.is_always_defined(_path_of(module), name)


def _layers(value: Any) -> list[Any]:
    """Return a value and all that it wraps, from the outside in."""
    layers = [value]
    while not isinstance(value, JITFunction) and len(layers) < _MOST_WRAPPERS:
        attributes = getattr(value, "__dict__", {})
        value = attributes.get("__wrapped__", attributes.get("fn"))
        if value is None:
            break
        layers.append(value)
    return layers


def _parameter(parameter: Any) -> Plain:
    plain = {"name": parameter.name, "is_constexpr": parameter.is_constexpr}
    if parameter.has_default:
        with _keeping(f"the default of {parameter.name}"):
            plain["default"] = texts.constant_text(parameter.default)
    if parameter.annotation_type:
        with _keeping(f"the type of {parameter.name}"):
            plain["annotation"] = texts.our_type(parameter.annotation_type)
    hints = []
    is_specialized = not parameter.do_not_specialize and not parameter.annotation_type.startswith(("fp", "bf"))
    if is_specialized and not parameter.annotation_type:
        hints.append("1")
    if is_specialized and parameter.annotation_type != "u1" and not parameter.do_not_specialize_on_alignment:
        hints.append("16")
    return {**plain, "hints": hints}


def _decorator(layer: Any, keywords: Collection[str]) -> Plain:
    if isinstance(layer, Autotuner):
        return _autotuner(layer, keywords)
    if not isinstance(layer, Heuristics):
        code = getattr(layer, "__code__", None)
        wrapper = code.co_qualname if code else type(layer).__name__
        raise Refusal(f"its decorator {wrapper} cannot be kept: only triton.heuristics and triton.autotune can")
    heuristics = []
    for name, function in layer.values.items():
        with _keeping(f"the heuristic for {name}"):
            _check_keyword(name, keywords)
            heuristics.append(host_code.recovered(name, function))
    return {"heuristics": heuristics}


def _autotuner(tuner: Any, keywords: Collection[str]) -> Plain:
    for kind in ("pre_hook", "post_hook"):
        if getattr(tuner, f"user_defined_{kind}"):
            raise Refusal(f"its autotuner's {kind} {_name_of(getattr(tuner, kind))} cannot be kept")
    plain: Plain = {"configs": []}
    for config in tuner.configs:
        values = []
        for name, value in sorted(config.all_kwargs().items()):
            with _keeping(f"a config's {name}"):
                _check_keyword(name, keywords)
                values.append((name, texts.constant_text(value)))
        plain["configs"].append(values)
    plain["hooks"] = sorted({_name_of(config.pre_hook) for config in tuner.configs if config.pre_hook})
    if tuner.early_config_prune and len(tuner.configs) > 1:  # Triton never prunes a lone config.
        with _keeping("early_config_prune"):
            plain["prune"] = host_code.recovered("early_config_prune", tuner.early_config_prune)
    return plain


def _check_keyword(name: str, keywords: Collection[str]) -> None:
    if name not in keywords:
        raise Refusal("it is neither a parameter nor an option")


def _name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


@contextmanager
def _keeping(what: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{what} cannot be kept: {refusal}", refusal.path, refusal.line) from None
