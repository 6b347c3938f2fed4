"""A function as a Python object: its help, and its way to another process."""

import pickle
import pydoc

import numpy as np
import pytest

import lux_runtime as lux
from support import needs_nvrtc

pytestmark = needs_nvrtc

SCRIPT = """
    import pickle, subprocess, sys
    import cloudpickle
    import lux_runtime as lux
    from PKG._kernels.k import square

    FACTOR = 3.0

    def gradient(x, grad_out):
        return {"x": 2 * scaled(x) / x * grad_out}

    @lux.function(backward=gradient)
    def scaled(x):
        return square.op(x, FACTOR)

    assert pickle.loads(pickle.dumps(scaled)) is scaled
    worker = '''if True:
        import pickle, sys, numpy
        function = pickle.load(sys.stdin.buffer)
        print(function, function(numpy.full(1, 2, "f"), backend="host"))
    '''
    subprocess.run([sys.executable, "-c", worker], input=cloudpickle.dumps(scaled), check=True)
"""


def test_help_shows_the_signature_and_the_docstring(functions):
    text = pydoc.plain(pydoc.render_doc(functions.quartic))
    assert "quartic(x, factor: float = 1.0)" in text
    assert "by two launches and a workspace" in text
    assert "row_maxima(x)" in pydoc.plain(pydoc.render_doc(functions.row_maxima))


def test_cloudpickle_takes_a_function_of_a_script_to_another_process(op_project, ops):
    pytest.importorskip("cloudpickle")
    assert op_project.python(SCRIPT) == "<op scaled(x)> [12.]\n"


def test_cloudpickle_takes_a_local_function_with_its_options(functions, ops):
    cloudpickle = pytest.importorskip("cloudpickle")
    accumulate, quartic = ops.accumulate, functions.quartic

    @lux.function(mutates=["total"])
    def add_quartic(total, x):
        accumulate.op(total, quartic(x))

    total = np.ones(2, "f")
    pickle.loads(cloudpickle.dumps(add_quartic))(total, np.array([2, 3], "f"), backend="host")
    assert total.tolist() == [17, 82]
