"""The fast path for host arrays, and for every backend that has no writer of its own.

It states no rule. It runs the plan's checks as the checked path does, and remembers the layouts and the sizes that have
passed. Then it gives the program a `Launch`. For `axpy(2.0, x, y, out, n, threads=n)` on NumPy arrays, that is about:

    type(x) is ndarray and x.dtype == float32 and ((x.shape, x.strides) in passed or check_x(x)) and ...
    program.run(code, Launch(args, options, [pack(a), CheckedView(x), ...], geometry))
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import combinations
from typing import Any
from weakref import WeakKeyDictionary, ref

from ..interop import host, resident
from ..interop.view import ArrayView, tuple_source, unwrapped
from ..model.signature import Opaque, Scalar
from . import scope
from .capture import open_captures
from .checked import ArgumentReader, Launch, StructArgument, check_argument, check_call, check_geometry, check_view
from .fast_source import Attributes, LaunchWriter, NoFastPath, PathWriter, fast_reader_of, first_made, write_tensors
from .plan import Geometry, LaunchOptions, LaunchPlan, Slot
from .program import Call, Program
from .values import struct_code

_MAX_REMEMBERED = 256
_MAX_ALIGNMENT = 256  # No check asks for more.
_TEMPLATE = """\
def launch(args, keywords):
    try:
        if not ({conditions}):
            return NotImplemented
    except Exception:
        return NotImplemented
    {opening}
        {actions}
    return {result}
"""


class _Unlike(Exception):
    """A call is not like the sample. The checked path may choose another kernel for it, or refuse it."""


class HostArrayReader(PathWriter):
    """Reads the arrays of a fast path, each once. A tensor on the CPU is read as NumPy's array over its memory."""

    def __init__(self) -> None:
        super().__init__()
        self._arrays: dict[str, Attributes] = {}  # Those that have been read, by their variables.
        self._as_numpy: dict[str, str] = {}  # By the variable of a host array, that of NumPy's array over it.

    def read_array(self, name: str, array: Any, view: ArrayView, is_new: bool = False) -> Attributes:
        if name not in self._arrays:
            self._arrays[name] = self._read_array(name, array, view, is_new)
        return self._arrays[name]

    def _read_array(self, name: str, array: Any, view: ArrayView, is_new: bool) -> Attributes:
        if view.is_numpy and not is_new:
            if not host.is_array(array):
                self.conditions.append(f"{name}.dtype is {self.constant(array.dtype)} and {name}.is_cpu")
            name = self.as_numpy(name, is_a_tensor=not host.is_array(array))
        reader = host.fast_reader(view.memory) if view.is_numpy else fast_reader_of(array)
        words = {key: self.constant(value) for key, value in reader.values.items()}
        if not is_new:
            self.conditions.append(reader.guard.format(array=name, **words))
        attributes: Attributes = {key: source.format(array=name, **words) for key, source in reader.attributes.items()}
        return attributes | {"device": None} if view.is_numpy else attributes

    def as_numpy(self, name: str, is_a_tensor: bool = False) -> str:
        """Return the variable of NumPy's array for that of a host array."""
        if is_a_tensor and name not in self._as_numpy:
            from ..interop.torch import as_numpy

            self._as_numpy[name] = self.variable(f"{self.constant(as_numpy)}({name})")
        return self._as_numpy.get(name, name)

    def follow_scope(self) -> None:
        """Require that no capture is open, and that what chooses a backend for host arrays is as it is now."""
        self.conditions += [f"not {self.constant(open_captures)}", *scope.conditions(self.constant)]

    def begin_round_trip(
        self, inputs: list[str], mutated: list[str], outputs: list[str], workspaces: list[str]
    ) -> dict[str, str]:
        """Have contiguous NumPy arrays on the device for all actions. Return their addresses, by their variables.

        Only a writer that `Program.round_trip_writer` gives can do that.
        """
        raise NotImplementedError


class GenericWriter(HostArrayReader):
    """The writer of a function of `args` and `keywords`. That holds no program, so a program may hold it."""

    def __init__(self) -> None:
        super().__init__()
        self._statements: list[str] = []  # They complete the launches, once the call is accepted.
        self._staging = ""

    def begin_staging(self, make_staging: Callable[..., Any], arguments: str) -> str:
        """Put all actions within a staging, and return its variable."""
        self._staging = self.variable(f"{self.constant(make_staging)}(*{arguments})")
        return self._staging

    def write_stream(self, given: str | None) -> None:
        self.follow_scope()

    def whole_launch(
        self,
        program: Program,
        plan: LaunchPlan,
        sample: Launch,
        args: list[str],
        options: Mapping[str, str],
        fields: Mapping[str, str],
    ) -> str:
        """Check a launch whose arguments, which are in variables, have the classes and the dtypes of the sample's.

        `fields` are set on its `Launch`. Returns the action that runs it.
        """
        own = self.variable(f"{self.constant(ref(program))}()")
        code = self.variable(f"{own}.code")
        self.conditions.append(f"{code} is not None")
        if _has_bare_arrays(sample):
            launch = self._remembering_launch(program.reader, plan, sample, args, options)
            if all(map(_is_plain, sample.args, sample.values)):
                fields = {**fields, "is_plain": "True"}
        else:
            check = self.constant(partial(check_call, plan, program.reader))
            launch = self.variable(f"{check}({tuple_source(args)}, {self._dict_source(options)})")
            self.conditions.append(f"not {launch}.options.is_empty")
        self._statements += [f"{launch}.{name} = {value}" for name, value in fields.items()]
        return f"{own}.run({code}, {launch})"

    def _dict_source(self, items: Mapping[str, str]) -> str:
        return f"{{{', '.join(f'{name!r}: {value}' for name, value in items.items())}}}"

    def _remembering_launch(
        self, reader: ArgumentReader, plan: LaunchPlan, sample: Launch, args: list[str], options: Mapping[str, str]
    ) -> str:
        values, written = [], []
        for slot, name, argument, value in zip(plan.slots, args, sample.args, sample.values, strict=True):
            if not isinstance(value, ArrayView):
                values.append(self._value(reader, slot, name, argument, value))
            elif host.is_array(argument):
                values.append(self._host_array(reader, slot, name))
                written += [name] * slot.is_written
            else:
                passed = _PassedViews(reader, slot, value)
                values.append(f"{self.constant(passed.resource if reader.resource_for else passed.check)}({name})")
        for first, second in combinations(written, 2):
            self.conditions.append(f"not {self.constant(host.may_overlap)}({first}, {second})")
        checked = self._geometry(reader, plan, sample.options.given, options)
        parts = tuple_source(args), f"{checked}[0]", f"[{', '.join(values)}]", f"{checked}[1]"
        return self.variable(f"{self.constant(Launch)}({', '.join(parts)})")

    def _value(self, reader: ArgumentReader, slot: Slot, name: str, argument: Any, value: Any) -> str:
        if argument is None:
            return self.constant(value)
        type_ = slot.parameter.type
        if isinstance(type_, Scalar) and not type_.has_unknown_sign and (code := struct_code(type_, argument)):
            self.require_class(name, type(argument))
            return f"{self.constant(struct.Struct(f'<{code}').pack)}({name})"
        return f"{self.constant(partial(_value_of_class, reader, slot, type(value)))}({name})"

    def _host_array(self, reader: ArgumentReader, slot: Slot, name: str) -> str:
        passed: set[object] = set()
        layout = f"{name}.shape, {name}.strides" + f", {name}.flags.writeable" * slot.is_written
        check = self.constant(partial(_check_host_array, reader, slot, passed))
        self.conditions.append(f"((layout := ({layout})) in {self.constant(passed)} or {check}({name}, layout))")
        return f"{self.constant(host.CheckedView)}({name})"

    def _geometry(
        self, reader: ArgumentReader, plan: LaunchPlan, given: Mapping[str, Any], options: Mapping[str, str]
    ) -> str:
        """Return the variable of the checked options and their geometry."""
        check: Any = partial(_checked_geometry, plan, reader, tuple(options))
        variables = list(map(self.variable, options.values()))
        can_be_keys = list(map(self._require_as_a_key, variables, map(given.get, options)))
        if all(can_be_keys):
            check = lru_cache(_MAX_REMEMBERED)(check)
        return self.variable(f"{self.constant(check)}({', '.join(variables)})")

    def _require_as_a_key(self, name: str, value: Any) -> bool:
        """Require an option's class, since 8 == 8.0 and 1 == True. Tell whether equal options are then the same."""
        self.require_class(name, type(value))
        if type(value) is not tuple:
            return value is None or type(value) in (bool, int, str)
        self.conditions.append(f"len({name}) == {len(value)}")
        items = [self.variable(f"{name}[{index}]") for index in range(len(value))]
        return all(map(self._require_as_a_key, items, value))

    def op_function(self, actions: Sequence[str | LaunchWriter], result: str) -> Callable[..., Any]:
        source = _TEMPLATE.format(
            conditions=" and ".join(self.conditions),
            opening=f"with {self._staging}:" if self._staging else "if True:",
            actions="\n        ".join(map(str, (*self._statements, *actions))),
            result=result,
        )
        namespace = dict(self.constants)
        exec(compile(source, "<lux launch>", "exec"), namespace)
        return namespace.pop("launch")  # type: ignore[no-any-return]


def _has_bare_arrays(launch: Launch) -> bool:
    """Tell whether no array is in a struct, in a wrapper or an image."""
    for argument, value in zip(launch.args, launch.values, strict=True):
        is_an_image = getattr(value, "is_numpy", False) and not isinstance(value, ArrayView)
        if is_an_image or isinstance(value, StructArgument) or unwrapped(argument) is not argument:
            return False
    return True


def _is_plain(argument: Any, value: Any) -> bool:
    if isinstance(value, ArrayView):
        return host.is_array(argument)
    return argument is None or type(argument) in (bool, int, float)


def _value_of_class(reader: ArgumentReader, slot: Slot, cls: type, argument: Any) -> Any:
    value = check_argument(reader, slot, argument)
    if type(value) is not cls:
        raise _Unlike
    return value


def _remember(passed: set[object], layout: object) -> None:
    if len(passed) >= _MAX_REMEMBERED:
        passed.clear()
    passed.add(layout)


def _check_host_array(reader: ArgumentReader, slot: Slot, passed: set[object], array: Any, layout: object) -> bool:
    if not reader.is_array(slot, array):
        return False
    check_view(slot.checks, host.view_of(array))
    _remember(passed, layout)
    return True


class _PassedViews:
    """The layouts of the arrays on a device that have passed one slot's checks."""

    def __init__(self, reader: ArgumentReader, slot: Slot, sample: ArrayView) -> None:
        self._reader = reader
        self._slot = slot
        self._kind = sample.device, sample.dtype, sample.itemsize, sample.fields  # These may have chosen the kernel.
        self._passed: set[object] = set()
        self._resources: dict[int, tuple[Any, Any]] = {}  # By `id`, a weak reference to an array, and its resource.

    def check(self, array: Any) -> ArrayView:
        view = self._reader.array(array)
        if view is None or (view.device, view.dtype, view.itemsize, view.fields) != self._kind:
            raise _Unlike
        layout = view.shape, view.strides, view.offset, (view.address or 0) % _MAX_ALIGNMENT, view.is_last
        if layout not in self._passed:
            check_view(self._slot.checks, view)
            _remember(self._passed, layout)
        return view

    def resource(self, array: Any) -> Any:
        """Check an array once in its life. If it is the resource itself, that must not be held."""
        key, resources = id(array), self._resources
        known = resources.get(key)
        if known and known[0]() is array:  # An interrupt may have kept the entry of a dead one.
            return known[1] or array
        view = self.check(array)
        if not (view.nbytes and self._reader.resource_for):
            return view
        resource = self._reader.resource_for(view)
        resources[key] = ref(array, lambda _: resources.pop(key, None)), None if resource is array else resource
        return resource


def _checked_geometry(
    plan: LaunchPlan, reader: ArgumentReader, names: tuple[str, ...], *values: Any
) -> tuple[LaunchOptions, Geometry]:
    options = LaunchOptions(plan.label, dict(zip(names, values, strict=True)))
    if options.is_empty:
        raise _Unlike
    return options, check_geometry(plan, reader, options)


# Plain launches


def for_launches(program: Program, sample: Launch, fallback: Call, follows_environment: bool) -> Call | None:
    """Return a function for calls like the sample, or None if that has a struct, an image or a wrapper of an array."""
    function = first_made([GenericWriter()], partial(_write_launch, program, sample, follows_environment))
    if function is None:
        return None
    # An entry point lives for good. It must not keep alive a device that the caller has dropped.
    weak_function = ref(function)

    @scope.untraced
    def fast_path(*args: Any, **keywords: Any) -> None:
        function = weak_function()
        if function is None or function(args, keywords) is NotImplemented:
            fallback(*args, **keywords)

    if program.generic_paths is None:
        program.generic_paths = WeakKeyDictionary()
    program.generic_paths[fast_path] = function
    return fast_path


def _write_launch(program: Program, sample: Launch, follows_environment: bool, source: GenericWriter) -> Any:
    if not _has_bare_arrays(sample):
        raise NoFastPath
    count, given_options = len(sample.args) - len(sample.names), sample.options.given
    source.conditions.append(f"len(args) == {count} and len(keywords) == {len(sample.names) + len(given_options)}")
    places = [f"args[{position}]" for position in range(count)] + [f"keywords[{name!r}]" for name in sample.names]
    given = list(map(source.variable, places))
    tensors: dict[str, bool] = {}  # By variable, whether it is written.
    all_given = sample.given or sample.args
    for name, slot, argument, value in zip(given, program.plan.slots, all_given, sample.values, strict=True):
        source.require_class(name, type(argument))
        if isinstance(value, ArrayView) and value.is_numpy and not resident.place_of(argument):
            source.read_array(name, argument, value)
            if not host.is_array(argument):
                tensors[name] = slot.is_written
        elif isinstance(argument, getattr(sys.modules.get("torch"), "Tensor", ())):
            raise NoFastPath  # It is passed by value.
        elif isinstance(slot.parameter.type, Opaque) and isinstance(argument, (dict, list, tuple)):
            raise NoFastPath  # A reference takes it unchecked, so it may hold tensors.
    options = {name: source.variable(f"keywords[{name!r}]") for name in given_options}
    if "backend" in options:
        source.conditions.append(f"{options['backend']} == {source.constant(given_options['backend'])}")
    if follows_environment:
        source.conditions.append(f"{source.constant(ref(program.device))}().is_the_default()")
    source.write_stream(None)
    actions = [source.whole_launch(program, program.plan, sample, list(map(source.as_numpy, given)), options, {})]
    return source.op_function([*actions, *write_tensors(source, tensors)], "None")
