"""The keys of an op's table."""

from ...backends import BACKENDS

SIZE_OPTIONS = ("threads", "grid", "block", "cluster")
OPTIONS = (*SIZE_OPTIONS, "shared", "cooperative")
CALL_OPTIONS = ("stream", "backend")  # A call gives these, so the table may not use them as names.
LISTS_OF_ARRAYS = {"optional": "inputs", "mutates": "inputs", "zeroed": "outputs"}  # And what each may list.
_OTHER_KEYS = ("values", "scalars", "unset", "requires", "large")
KEYS = ("inputs", "outputs", *LISTS_OF_ARRAYS, *_OTHER_KEYS, *OPTIONS, "backward", *BACKENDS)
FUNCTION_PATH = r"^[^\W\d][\w.]*:[^\W\d][\w.]*$"
