"""Example values for the templates that have none. Each is compiled before it is suggested."""

import tomllib
from collections.abc import Mapping
from itertools import islice

import tomlkit

from lux_compiler.build_time import languages
from lux_runtime.model import dtypes
from lux_runtime.model.compilation import FILE_TYPES, Request
from lux_runtime.model.variants import Value

from ..compile import schedule
from ..config.kinds import key_path, table
from ..config.model import Config
from ..config.tables import KernelTable, layered
from ..errors import BuildError
from ..pipeline import Checked, to_stderr
from ..plan.dry_runs import QUICK_TARGET
from ..plan.model import NO_TARGET, PlannedEntryPoint, PlannedImplementation, Recipe, recipe_for

Key = tuple[str, str]  # A file's name, and that of an entry point as the file declares it.

_MOST_TRIES = 12  # For each template.


def find(config: Config, checked: Checked) -> dict[Key, list[str]]:
    """Return the lines for the table of each template that needs values, unless no guess compiles."""
    searches = {}
    for entry_point in checked.entry_points:
        for twin in entry_point.implementations:
            if twin.needs_values and twin.file.name not in checked.errors:
                searches[twin.file.name, twin.declaration.name] = _Search(config, entry_point, twin)

    found = {}
    while searches := {key: search for key, search in searches.items() if search.guesses and key not in found}:
        requests = {key: search.request() for key, search in searches.items()}
        try:
            outcomes = schedule.run(dict.fromkeys(requests.values(), False), to_stderr).outcomes
        except BuildError:
            break  # There is no compiler.
        for key, request in requests.items():
            if outcomes[request].compiled:
                found[key] = searches[key].guesses[0]
            elif outcomes[request].error:  # With neither, it has given way to a failure in the same file.
                del searches[key].guesses[0]
    return found


def blanks(twin: PlannedImplementation) -> list[str]:
    """Return the lines for the table of a template for which no values were found."""
    return [f'# {key_path("params", name)} = ["?"]' for name in twin.missing_parameters]


def as_table(lines: list[str]) -> KernelTable:
    kernel_table: KernelTable = table(KernelTable).read(tomllib.loads("\n".join(lines)), "", [])
    return kernel_table


class _Search:
    """The guesses that are left for one template, each as the lines of a table."""

    def __init__(self, config: Config, entry_point: PlannedEntryPoint, twin: PlannedImplementation) -> None:
        self._config = config
        self._table = entry_point.table
        self._twin = twin
        values = languages.get(twin.file.file_type).sample_values(self._request(twin.recipe), twin.declaration)
        self.guesses = list(map(self._lines, islice(values, _MOST_TRIES)))

    def request(self) -> Request:
        """Return the compile of the first guess, as a build with that table would make it."""
        merged = layered(self._table, as_table(self.guesses[0]))
        return self._request(recipe_for(self._config, merged, self._twin.file.file_type))

    def _request(self, recipe: Recipe) -> Request:
        file = self._twin.file
        assert file.sources is not None
        target = NO_TARGET
        if FILE_TYPES[file.file_type].needs_target:
            target = (*recipe.targets, QUICK_TARGET)[0]
        request = recipe.request(file.file_type, file.sources, target, recipe.default_specialization)
        return request.replace(entry_points=(self._twin.declaration.name,))

    def _lines(self, values: Mapping[str, Value]) -> list[str]:
        types = [parameter.name for parameter in self._twin.declaration.template_parameters if parameter.kind == "type"]
        has_dtypes = bool(self._twin.recipe.axes.dtypes)
        lines = []
        for name, value in values.items():
            listed = tomlkit.item([value]).as_string()
            if name in types and value in dtypes.SIZES and not has_dtypes:
                has_dtypes = True
                lines.append(f"dtypes = {listed}  # {name}")
            else:
                lines.append(f"{key_path('params', name)} = {listed}")
        if not has_dtypes and any("LUX_DTYPE" in line for line in lines):
            lines.insert(0, 'dtypes = ["float32"]  # LUX_DTYPE')
        return lines
