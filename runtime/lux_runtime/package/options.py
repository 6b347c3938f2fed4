"""`lux.options`."""

from __future__ import annotations

from ..backends import check_name
from ..launch import scope
from ..model.errors import ArgumentError


class options(scope.entered):
    """Choose the backend for host arrays, the compile profile, whether compiling is allowed, or checks on the CPU.

    It is a context manager, and holds for this thread or task. An option left out keeps the value that it has outside.

    It overrides `LUX_BACKEND`, `LUX_JIT` and `LUX_CHECK`. Device arrays still run where they are.

    Args:
        backend: "cuda", "webgpu", "metal", "host" or "cpu".
        profile: The name of a table in `[tool.lux.profiles]`.
        jit: False makes it an error to need a compile.
        check: True makes a bad access, a race or a misused barrier a `LaunchError`, on the backend "cpu".
            That is the default where a call falls back on it, and False turns it off there.

    Example:
        >>> with lux.options(backend="host"):
        ...     expected = softmax.op(x)
    """

    def __init__(
        self,
        *,
        backend: str | None = None,
        profile: str | None = None,
        jit: bool | None = None,
        check: bool | None = None,
    ):
        if backend is not None:
            check_name(backend)
        if not isinstance(profile, str | None) or not isinstance(jit, bool | None):
            raise ArgumentError(f"profile needs a name and jit a bool; got {profile!r} and {jit!r}")
        if not isinstance(check, bool | None):
            raise ArgumentError(f"check needs a bool; got {check!r}")
        super().__init__(scope.Scope(backend=backend, profile=profile, jit=jit, check=check))

    def __enter__(self) -> None:
        super().__enter__()
        scope.tell_jax()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        scope.tell_jax()
