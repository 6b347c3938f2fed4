import json
import re
import tomllib

import pytest

from hatch_lux.config.model import CONFIG
from hatch_lux.config.project import Project
from hatch_lux.config.schema import json_schema
from hatch_lux.errors import ConfigError
from lux_runtime.model import cuda_packages
from support import AXPY_WGSL, ROOT, write

FILES = {"kernels/axpy.wgsl": AXPY_WGSL}
WRONG = """
[tool.lux]
sorce = "kernels"
embed_sources = false
runtime = "inside"
include-dirs = ["absent"]
[tool.lux.cuda]
targets = ["sm_80", "ampere", 8.6]
options = ["-I/usr/include"]
[tool.lux.kernels.axpy]
dtypes = ["float33"]
block = 0
targets = ["sm_90a"]
profile = "fsat"
params = { N = [] }
defines.A = "one\\ntwo"
[tool.lux.profiles.fast]
[[tool.lux.guards]]
kernels = ["axpy"]
backend = "webgpu"
"""


def test_every_mistake_is_reported_at_once_with_its_path(sample):
    with pytest.raises(ConfigError) as caught:
        sample(FILES, WRONG).build()
    for expected in (
        "14 mistakes",
        "tool.lux.sorce: unknown key; did you mean source?",
        "tool.lux.embed_sources: unknown key; did you mean embed-sources?",
        'tool.lux.runtime: needs "bundled" or "minimal" or "external"; got "inside"',
        "tool.lux.include-dirs: there is no folder absent",
        "tool.lux.cuda.targets[1]: 'ampere' is not a target",
        "tool.lux.cuda.targets[2]: needs a target in quotes",
        "tool.lux.cuda.options: -I/usr/include would hide headers",
        "tool.lux.kernels.axpy.dtypes[0]: needs",
        "tool.lux.kernels.axpy.block: needs a positive integer",
        "tool.lux.kernels.axpy.targets: unknown key; did you mean cuda.targets?",
        "tool.lux.kernels.axpy.defines: unknown key; did you mean cuda.defines?",
        "tool.lux.kernels.axpy.profile: unknown profile fsat; did you mean fast?",
        "tool.lux.kernels.axpy.params.N: needs at least one value",
        "tool.lux.guards[0]: needs the key reason",
    ):
        assert expected in str(caught.value)


def test_options_may_stand_in_either_table_but_not_in_both(sample):
    project = sample(FILES, 'dependencies = ["x"]\nruntime = "external"\n[tool.lux]\nexclude = ["a"]')
    config = Project.load(project.root).config
    assert (config.runtime, config.exclude) == ("external", ("a",))
    project.configure('cuda.targets = []\n[tool.lux]\ncuda.targets = ["sm_80"]')
    with pytest.raises(ConfigError, match=r"hooks.lux.cuda.targets: targets is set in both"):
        project.build()


def test_a_table_for_no_kernel_is_an_error(sample):
    with pytest.raises(
        ConfigError, match=r"kernels.axby: no family or entry point is called axby; did you mean axpy\?"
    ):
        sample(FILES, "[tool.lux.kernels.axby]\nblock = 64").build()


def test_an_axis_that_no_source_uses_is_a_warning(sample):
    project = sample(FILES, "[tool.lux.kernels.axpy]\nparams.STAGE = [2]")
    project.build()
    assert "warning: no source of axpy mentions STAGE" in project.said


def test_the_environment_replaces_the_projects_targets(sample, monkeypatch):
    root = sample(FILES, '[tool.lux.cuda]\ntargets = ["sm_75"]').root
    for setting, expected in (
        ("8.0;8.6+PTX 9.0a", ("sm_80", "sm_86", "compute_86", "sm_90a")),
        ("none", ()),
        ("", ("sm_75",)),
    ):
        monkeypatch.setenv("LUX_CUDA_TARGETS", setting)
        assert Project.load(root).config.cuda.targets == expected


@pytest.mark.parametrize(
    ("config", "package", "module"),
    [
        ('[project]\nname = "My-Pkg"', "my_pkg", "my_pkg._kernels"),
        ('[project]\nname = "other"', "src/only", "only._kernels"),
        ('[project]\nname = "ns.inner"', "src/ns/inner", "ns.inner._kernels"),
        ('[tool.hatch.build.targets.wheel]\npackages = ["python/thing"]', "python/thing", "thing._kernels"),
        ('[tool.setuptools]\npackage-dir = { renamed = "lib" }', "lib", "renamed._kernels"),
        ('[tool.lux]\nmodule = "a.b.gpu"', "src/a/b", "a.b.gpu"),
    ],
)
def test_the_package_is_found_in_the_usual_layouts(tmp_path, config, package, module):
    write(tmp_path, {**FILES, "pyproject.toml": config, f"{package}/__init__.py": "", "tests/__init__.py": ""})
    project = Project.load(tmp_path)
    assert (project.module, project.output.parent) == (module, tmp_path / package)


def test_the_schema_takes_the_example_and_refuses_what_the_loader_refuses():
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft7Validator(json_schema())
    validator.check_schema(json_schema())
    validator.validate(tomllib.loads((ROOT / "example_project/pyproject.toml").read_text())["tool"]["lux"])
    assert len(list(validator.iter_errors(tomllib.loads(WRONG)["tool"]["lux"]))) >= 7
    assert json.loads((ROOT / "docs/lux.schema.json").read_text()) == json_schema()


def test_validate_pyproject_finds_the_schema():
    api, errors = pytest.importorskip("validate_pyproject.api"), pytest.importorskip("validate_pyproject.errors")
    api.Validator()({"tool": {"lux": {"kernels": {"k": {"block": "size"}}}}})
    with pytest.raises(errors.ValidationError, match=r"tool.lux"):
        api.Validator()({"tool": {"lux": {"runtime": 1}}})


def test_the_manual_names_every_key():
    manual = (ROOT / "docs/reference/api/configuration.md").read_text("utf-8")
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`\n]+`", manual))))
    kernel = json_schema()["properties"]["kernels"]["additionalProperties"]["properties"]
    assert {part for key in (*CONFIG.keys, *kernel) for part in key.split(".")} <= words


def test_the_extras_are_what_a_build_asks_for():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for major, requirements in cuda_packages.REQUIREMENTS.items():
        assert [it.partition(";")[0] for it in extras[f"cuda{major}"]] == requirements


def test_a_guard_for_dtypes_that_could_never_apply_is_an_error(sample):
    guard = '[[tool.lux.guards]]\nkernels = "axpy"\nbackend = "webgpu"\ndtypes = ["float32"]\nreason = "-"'
    with pytest.raises(ConfigError, match="no dtype variants"):
        sample(FILES, guard).build()


def test_values_that_are_equal_only_to_python_are_not_repeats(sample):
    project = sample(FILES, "[tool.lux.kernels.axpy]\nparams.V = [1, 1.0, true, 1]")
    axes = Project.load(project.root).config.kernel_table("axpy", "axpy").axes()
    assert repr(axes.values("V")) == "(1, 1.0, True)"


def test_a_wrongly_typed_key_of_setuptools_is_named(sample):
    with pytest.raises(ConfigError, match=r"tool.setuptools.package-dir: needs a table; got 'src'"):
        sample(FILES, '[tool.setuptools]\npackage-dir = "src"').build()
