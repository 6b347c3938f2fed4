"""What a launch is on every backend: its plan, its checks, and the kernel that a caller holds."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .options import Options as Options  # Generated stubs import it from here, in every format.
