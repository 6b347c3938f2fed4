"""`lux doctor`: shows drivers, devices, compilers and caches."""

from argparse import Namespace

from lux_runtime.tools import doctor


def run(options: Namespace) -> int:
    print(doctor.report(as_json=options.json))
    return 0
