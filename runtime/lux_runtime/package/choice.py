"""From an embedded entry point and a variant to a kernel on one device."""

from __future__ import annotations

from .. import compiler as languages
from ..launch import scope
from ..launch.kernel import Identity
from ..model import targets
from ..model.errors import BackendUnavailable, KernelNotFound
from ..model.log import debug
from ..model.signature import Compiled, Request

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ..backends import Device
    from ..launch.kernel import Kernel
    from ..model.description import Build, Entry, Implementation
    from ..model.signature import Variant
    from .family import Family

    # The origin that it would give, words for `explain`, and the way to get it.
    Candidate = tuple[str, str, Callable[[], Compiled]]


class Resolution:
    def __init__(
        self, family: Family, entry: Entry, implementation: Implementation, variant: Variant, device: Device
    ) -> None:
        self.family, self.entry, self.implementation, self.device = family, entry, implementation, device
        self.variant = variant
        self.label = qualified(family, entry)
        self.choice = entry.axes.choice(variant)
        settings = family.description.settings
        self.settings = settings(implementation, device.backend, variant.profile or entry.profile)
        self.as_built = self.settings == settings(implementation, device.backend, entry.profile)
        self.rejected: list[str] = []

    def check_allowed(self) -> None:
        format = languages.FORMATS[self.implementation.format]
        if self.variant.dtype not in (None, *format.dtypes):
            raise BackendUnavailable(f"{self.label} is in {format.language.upper()}, which has no {self.variant.dtype}")
        for guard in self.entry.guards:
            applies = guard.backend == self.device.backend and (not guard.dtypes or self.variant.dtype in guard.dtypes)
            if applies and (not guard.targets or self.device.rank(guard.targets)):
                raise BackendUnavailable(f"{self.label} is guarded off {guard.backend}: {guard.reason}")

    def check_parity(self) -> None:
        verified = self.as_built and str(self.choice) in self.implementation.verified
        if self.family.description.require_parity and not verified:
            raise BackendUnavailable(
                f"{self.label} ({self.choice}) has no parity record of a pass on {self.device.backend} for its "
                "current source, and require-parity is on: run `lux verify --record`, then rebuild"
            )

    def candidates(self) -> Iterator[Candidate]:
        """In order of preference. Why each other way is closed goes to `rejected`."""
        plain = self.variant.replace(profile=None)
        builds = [build for build in self.implementation.builds if build.variant == plain and self.as_built]
        stored = {target: (build, key) for build in builds for target, key in build.binaries}
        ranked = self.device.rank(stored)
        if stored and not ranked:
            self.rejected.append(f"none of its binaries ({', '.join(stored)}) fits {self.device.name}")
        elif not builds:
            self.rejected.append(f"the variant ({self.choice}) was not precompiled with these options")
        for target in ranked:
            if not targets.is_ptx(target):
                yield "embedded", f"the embedded binary for {target}", self._stored(target, *stored[target])
        request = self._request()
        if request and builds and not stored:
            yield "embedded", "the embedded source", lambda: languages.get(request.language).compile(request)
            return
        cached, obstacle = self._look_up(request)
        if cached:
            yield "disk-cache", "a binary from the disk cache", lambda: cached
        for target in filter(targets.is_ptx, ranked):
            yield "ptx", f"the embedded PTX for {target}", self._stored(target, *stored[target])
        if request and (ban := scope.jit_ban()):
            raise KernelNotFound(f"{self._why_not()}, and {ban} forbids compiling it. {self._advice()}")
        if request and not obstacle:
            from ..compiler import cached as compiling

            yield "compiled", "the source, compiled on first use", lambda: compiling.compile(request)
        else:
            self.rejected.append(obstacle)

    def _stored(self, target: str, build: Build, key: str) -> Callable[[], Compiled]:
        return lambda: Compiled(self.family.binary(key), (build.signature,), (target,))

    def _request(self) -> Request | None:
        implementation = self.implementation
        sources = self.family.sources(implementation)
        if sources is None or languages.FORMATS[implementation.format].final:
            return None
        target = self.device.target(implementation.targets)
        entries = implementation.group or (implementation.declaration.name,)
        return Request(implementation.format, sources, target, entries, self.choice, self.settings)

    def _look_up(self, request: Request | None) -> tuple[Compiled | None, str]:
        """The disk cache's answer, and what stands in the way of compiling."""
        from ..compiler import cached as compiling

        if request is None:
            return None, "there is no source to compile"
        try:
            return compiling.cached(request), ""
        except BackendUnavailable as error:
            return None, str(error)

    def _why_not(self) -> str:
        return f"{self.label} cannot run on {self.device.name}: {'; '.join(self.rejected)}"

    def _advice(self) -> str:
        """The configuration that would have precompiled this."""
        import json

        axes, variant, lines = self.entry.axes, self.variant, []
        for key, listed, value in (("dtypes", axes.dtypes, variant.dtype), ("sizes", axes.sizes, variant.size_hint)):
            if value and value not in listed:
                lines.append(f"{key} = {json.dumps([*listed, value])}")
        for key, param in variant.params:
            values = dict(axes.params).get(key, ())
            lines += [] if param in values else [f"params.{key} = {json.dumps([*values, param])}"]
        if not self.as_built:
            lines.append(f"profile = {json.dumps(variant.profile)}")
        configured = self.implementation.targets
        if (target := self.device.target(configured)) and not self.device.rank(configured):
            lines.append(f"{self.device.backend}.targets = {json.dumps([*configured, target])}")
        table = f"[tool.lux.kernels.{json.dumps(self.label) if '.' in self.label else self.label}]"
        return "To precompile it, build with:\n" + "\n".join((table, *lines)) if lines else ""

    def load(self) -> Kernel:
        # The digest keeps a module that was rebuilt and reloaded from finding its old kernels.
        name = f"{self.family.module}.{self.entry.name}@{self.implementation.digest}"
        key = self.variant.replace(name=name, profile=None if self.as_built else self.variant.profile)
        return self.device.cache._obtain(key, self._load)

    def _load(self) -> Kernel:
        entry, name = self.entry, self.implementation.declaration.name
        block = (self.variant.size_hint,) if isinstance(entry.block, str) else entry.block
        for origin, words, fetch in self.candidates():
            try:
                compiled = fetch()
                signature = next((found for found in compiled.signatures if found.name == name), None)
                if signature is None:
                    raise BackendUnavailable(f"its source does not define {name} for this device and variant")
                identity = Identity(self.label, entry.name, origin, self.implementation.path, block)
                kernel = self.device.load(compiled, signature.ordered(entry.order), identity)
            except BackendUnavailable as error:
                debug("%s: not from %s: %s", self.label, words, error)
                self.rejected.append(str(error))
            else:
                debug("%s (%s): loaded on %s from %s", self.label, self.choice, self.device.name, words)
                return kernel
        raise BackendUnavailable(self._why_not())

    def foresee(self) -> str:
        """What `load` would do, without doing it."""
        for _, words, _ in self.candidates():
            return "; ".join((f"{words}, on {self.device.name}", *self.rejected))
        raise BackendUnavailable(self._why_not())


def qualified(family: Family, entry: Entry) -> str:
    """The name of an entry point in messages, which is also the name of its table in the configuration."""
    name = family.description.name
    return name if name == entry.name else f"{name}.{entry.name}"
