"""Projects' files, as their tools document them. All are synthetic, except the shared cases."""

import json
import os
from textwrap import dedent

import pytest
from packaging.specifiers import SpecifierSet

from gpuup.support.errors import InputError
from gpuup.survey.indexes.sources import Sources
from gpuup.survey.project.declared import Selection
from gpuup.survey.project.reading import read_project
from gpuup.survey.project.requirements import name_of, read_request
from gpuup.survey.project.versions import from_conda, from_poetry

UV_PROJECT = """
    [project]
    name = "paper"
    requires-python = ">=3.10"
    dependencies = ["torch>=2", "helper", "kernels[fast]; sys_platform == 'linux'"]
    [project.optional-dependencies]
    gpu = ["triton"]
    all = ["paper[gpu]; os_name == 'posix'", "paper[all]"]
    [dependency-groups]
    dev = ["pytest", { include-group = "lint" }]
    lint = ["ruff"]
    docs = ["sphinx"]
    [tool.uv.workspace]
    members = ["parts/*"]
    [tool.uv.sources]
    torch = [{ index = "mac", marker = "sys_platform == 'darwin'" }, { index = "cuda", extra = "all" }]
    helper = { workspace = true }
    kernels = { git = "https://example.org/kernels", tag = "v1", subdirectory = "python" }
    [[tool.uv.index]]
    name = "cuda"
    url = "https://example.org/cu128"
    explicit = true
    [[tool.uv.index]]
    name = "mac"
    url = "https://example.org/mac"
"""
UV_LOCK = """
    package = [
      { name = "paper", version = "1", source = { editable = "." } },
      { name = "torch", version = "2.9.1+cpu", source = { registry = "a" }, wheels = [{ hash = "sha256:aa" }] },
      { name = "torch", version = "2.9.1+cu128", source = { registry = "b" }, wheels = [{ hash = "sha256:bb" }] },
      { name = "numpy", version = "2.2", source = { registry = "a" }, resolution-markers = ["python_version<'3.11'"] },
      { name = "kernels", source = { git = "https://example.org/kernels?subdirectory=python&tag=v1#0123abc" } },
    ]
"""
POETRY = """
    [tool.poetry.dependencies]
    python = "^3.11"
    torch = [{ version = "~2.3.1", source = "cuda", platform = "linux" }, { version = "2.2", python = "<3.10" }]
    llama = { version = "^0.1.4", optional = true, extras = ["server"] }
    mine = { git = "git@example.org:team/mine.git", branch = "main" }
    [tool.poetry.extras]
    local = ["llama"]
    [tool.poetry.group.test.dependencies]
    pytest = "*"
    [tool.poetry.group.docs]
    optional = true
    dependencies = { sphinx = "*" }
    [[tool.poetry.source]]
    name = "cuda"
    url = "https://example.org/cu121"
    priority = "explicit"
    [[tool.poetry.source]]
    name = "company"
    url = "https://example.org/company"
"""


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "my project"

    def read(files, encoding="utf-8", **selection):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(dedent(text), encoding=encoding, newline="\r\n")
        return read_project(folder, Selection(**selection))

    read.folder = folder
    return read


def requested(project):
    """Return the project's lines as the requirements reader takes them, from another working folder."""
    lines = [line for part in project.declared for line in part.lines]
    return read_request(lines, [], Sources(), {"PIP_CONFIG_FILE": os.devnull})


def test_a_uv_project_with_its_groups_sources_and_lock(read):
    files = {"pyproject.toml": UV_PROJECT, "uv.lock": UV_LOCK, "parts/a/pyproject.toml": "project.name = 'Helper'"}
    project = read({**files, "requirements.txt": "old", ".python-version": "# why\n3.12\n"}, extras=("all",))
    (declared,), (user, sources) = project.declared, requested(project)
    assert user.named == [
        "torch>=2",
        'kernels[fast] @ git+https://example.org/kernels@v1#subdirectory=python ; sys_platform == "linux"',
        *("pytest", "ruff", 'triton; os_name == "posix"'),
    ]
    assert user.unnamed == [f"-e {(read.folder / 'parts/a').as_uri()}"]
    assert (declared.tied, sources.extra_indexes) == (
        {"torch": "https://example.org/cu128"},
        ("https://example.org/mac",),
    )
    assert declared.locked == (
        *("torch==2.9.1", "numpy==2.2 ; (python_version<'3.11')"),
        "kernels @ git+https://example.org/kernels@0123abc#subdirectory=python",
    )
    assert declared.hashes == {"torch": ("aa", "bb")}
    assert (project.not_read, project.python_version) == ((read.folder / "requirements.txt",), "3.12")
    assert read({}).declared[0].tied == {}


def test_a_poetry_project(read):
    lock = '[[package]]\nname = "Torch"\nversion = "2.3.1"\nfiles = [{ file = "a", hash = "sha256:aa" }]'
    project = read({"pyproject.toml": POETRY, "poetry.lock": lock}, extras=("local",))
    (declared,), (user, sources) = project.declared, requested(project)
    assert user.named == [
        *('torch<2.4,>=2.3.1; sys_platform == "linux"', 'torch==2.2; python_version < "3.10"'),
        *("llama[server]<0.2,>=0.1.4", "mine @ git+ssh://git@example.org/team/mine.git@main", "pytest"),
    ]
    assert (declared.python, declared.locked) == ("<4,>=3.11", ("torch==2.3.1",))
    assert (sources.index_url, declared.tied) == ("https://example.org/company", {"torch": "https://example.org/cu121"})
    assert set(map(name_of, requested(read({}, groups=("docs",)))[0].named)) == {"torch", "mine", "pytest", "sphinx"}


def test_all_of_uvs_default_groups_include_its_dev_dependencies(read):
    text = "project.name = 'a'\ntool.uv = { default-groups = 'all', dev-dependencies = ['pytest'] }"
    assert read({"pyproject.toml": text}).declared[0].lines == ("pytest",)


def test_an_optional_poetry_group_is_taken_however_it_is_spelt(read):
    assert "sphinx" in read({"pyproject.toml": POETRY}, groups=("Docs",)).declared[0].lines


def test_two_locked_commits_of_one_project_pin_neither(read):
    entries = (f'[[package]]\nname = "b"\nsource.git = "https://example.org/b#{commit}"\n' for commit in ("01", "02"))
    (declared,) = read({"pyproject.toml": "project.name = 'a'", "uv.lock": "".join(entries)}).declared
    assert (declared.locked, declared.gaps) == ((), ("uv.lock has several versions of b, so it is not pinned.",))


def test_the_login_in_an_override_is_kept_apart(read):
    line = "b @ https://ada:opensesame7@example.org/b.zip"
    project = read({"pyproject.toml": f"project.name = 'a'\ntool.uv.override-dependencies = ['{line}']"})
    user, sources = read_request([], [], Sources(), {"PIP_CONFIG_FILE": os.devnull}, declared=project.declared)
    assert user.overrides == ["b @ https://example.org/b.zip"]
    assert sources.credentials.reveal(user.overrides[0]) == line


@pytest.mark.parametrize(
    ("translate", "constraint", "expected"),
    [
        (from_poetry, "^1.2.3", ">=1.2.3,<2"),
        (from_poetry, "^0.0.3", ">=0.0.3,<0.0.4"),
        (from_poetry, "^0.0", ">=0.0,<0.1"),
        (from_poetry, "~1", ">=1,<2"),
        (from_poetry, "1.2.*", "==1.2.*"),
        (from_poetry, ">= 1.2 < 1.5, != 1.3", ">=1.2,<1.5,!=1.3"),
        (from_poetry, "~2.7 || ^3.6", ">=2.7,<4"),
        (from_conda, "=3.10", "==3.10.*"),
        (from_conda, "11.8*", "==11.8.*"),
        (from_conda, "1.2", "==1.2"),
        (from_conda, ">=1.8.*,<2", ">=1.8,<2"),
        (from_conda, "1.7.*|>=2", ">=1.7"),
        (from_conda, "*", ""),
    ],
)
def test_version_constraints(translate, constraint, expected):
    assert SpecifierSet(translate(constraint)) == SpecifierSet(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_conda_environment_with_paths_for_pip(read, encoding):
    text = """
        channels: [pytorch]
        dependencies:
          - python=3.10
          - pytorch::pytorch=1.12.1=py3.10_cuda11.6_0
          - numpy >=1.21, <2
          - jpeg=9e
          - pip:
            - -r more.txt
            - submodules/knn
            - tqdm>=4
    """
    project = read({"environment.yml": text, "more.txt": "six", "submodules/knn/setup.py": ""}, encoding)
    (declared,), (user, _) = project.declared, requested(project)
    assert [package.name + package.specifier for package in declared.conda] == [
        *("pytorch==1.12.1", "numpy<2,>=1.21", "jpeg===9e")
    ]
    assert (declared.python, user.named) == ("==3.10.*", ["six", "tqdm>=4"])
    assert user.unnamed == [(read.folder / "submodules/knn").as_uri()]


def test_pixi_takes_its_platform_its_features_and_the_package_that_it_names(read):
    manifest = """
        workspace.channels = ["conda-forge", { channel = "nvidia", priority = 1 }]
        dependencies = { python = "3.11.*", pytorch = "2.1.*" }
        target.linux-64.dependencies.pytorch = { version = ">=2.2", channel = "pytorch" }
        target.osx-arm64.dependencies.mlx = "*"
        feature.lab.pypi-dependencies.jupyter = "*"
        pypi-dependencies.paper = { path = ".", editable = true }
    """
    package = "project = { name = 'paper', dependencies = ['gsplat'] }"
    project = read({"pixi.toml": manifest, "pyproject.toml": package, "pixi.lock": ""}, groups=("lab",))
    pixi = project.declared[0]
    assert [(package.name, package.specifier) for package in pixi.conda] == [("pytorch", ">=2.2")]
    assert requested(project)[0].named == ["jupyter", "gsplat"]
    assert project.not_read == (read.folder / "pixi.lock",)


def test_setup_py_is_read_and_never_run(read, tmp_path):
    script = f"""
        import setuptools
        open({str(tmp_path / "ran")!r}, "w")
        BASE = ["pillow>=7.1"]
        setuptools.setup(install_requires=BASE + ["tqdm"], extras_require={{":os_name == 'nt'": "colour", "a": ["b"]}})
    """
    project = read({"setup.py": script, "setup.cfg": "[options]\npython_requires = >=3.9"}, extras=("a",))
    assert project.declared[0].lines == ("pillow>=7.1", "tqdm", 'colour; os_name == "nt"', "b")
    assert (project.declared[0].python, project.declared[0].gaps) == (">=3.9", ())
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("change", ["NEEDS.append('b')", "NEEDS += ['b']", "add(NEEDS)", "if x: NEEDS = ['b']"])
def test_a_list_that_setup_py_may_change_is_taken_as_first_stated_with_a_gap(read, change):
    (declared,) = read({"setup.py": f"NEEDS = ['a']\n{change}\nsetup(install_requires=NEEDS)"}).declared
    assert (declared.lines, declared.gaps) == (
        ("a",),
        ("setup.py computes install_requires in line 3. It was read, not run.",),
    )


@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[options]\ninstall_requires = file: needs/base.in"},
        {"setup.cfg": "[options]\ninstall_requires =\n  # why\n  six"},
        {
            "pyproject.toml": "project = { name = 'a', dynamic = ['dependencies'] }\n"
            "tool.setuptools.dynamic.dependencies.file = ['needs/base.in']"
        },
        {"pyproject.toml": "tool.ruff = {}", "requirements.txt": "-r needs/base.in"},
    ],
)
def test_other_ways_to_list_dependencies(read, files):
    assert requested(read({**files, "needs/base.in": "six"}))[0].named == ["six"]


@pytest.mark.parametrize(
    ("files", "selection", "message"),
    [
        ({"README": ""}, {}, "no project's files"),
        ({"pyproject.toml": "[project]\nname = 'a'\ndependencies = [\n'numpy=1']"}, {}, "line 4"),
        ({"pyproject.toml": "[project]\nname = 'a'\ndependencies = 'numpy'"}, {}, "project.dependencies"),
        ({"pyproject.toml": "[project\n"}, {}, "line 1"),
        ({"pyproject.toml": "project.name = 'a'"}, {"extras": ("gpu",)}, "no extra called gpu"),
        ({"pyproject.toml": "dependency-groups.a = [{ include-group = 'a' }]"}, {"groups": ("a",)}, "bad dependency"),
        ({"pyproject.toml": "[tool.poetry.dependencies]\nnumpy = '^one'"}, {}, "line 2"),
        ({"environment.yml": "dependencies:\n  - a\n\t- b"}, {}, "line 3"),
        ({"requirements.txt": "six"}, {"extras": ("gpu",)}, "no extras"),
    ],
)
def test_a_file_that_cannot_be_read_gets_its_place_and_cause(read, files, selection, message):
    with pytest.raises(InputError, match=message):
        read(files, **selection)


def test_every_public_project_is_read_with_no_gap(shared, tmp_path):
    for case in map(json.loads, (shared / "cases/projects.jsonl").read_text().splitlines()):
        folder = tmp_path / case["id"]
        folder.mkdir()
        for name, text in case["files"].items():
            (folder / name).write_text(text)
        project = read_project(folder, Selection())
        user, _ = requested(project)
        assert user.named or user.unnamed or project.declared[0].constraints, case["id"]
        assert not project.not_read + project.declared[0].gaps, case["id"]


def test_bad_yaml_gets_its_line(read):
    with pytest.raises(InputError, match=r"environment\.yml cannot be read: line 2: "):
        read({"environment.yml": "name: a\n```\n"})


@pytest.mark.parametrize(
    "script",
    [
        "setup(install_requires=parse(os.path.join(here, 'needs/requirements.txt')))",
        "with open('needs/requirements.txt') as file:\n    NEEDS = file.read().split()\nsetup(install_requires=NEEDS)",
        "def needs():\n    return open('needs/requirements.txt').readlines()\nsetup(install_requires=needs())",
    ],
)
def test_the_file_that_setup_py_reads_its_dependencies_from_is_followed(read, script):
    assert requested(read({"setup.py": script, "needs/requirements.txt": "timm\n"}))[0].named == ["timm"]
