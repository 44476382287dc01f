"""Compiles each module that has a `.pxd` file of C types beside it. A hook of the build, and a script.

`turnstream/compiled.py` decides whether the result is used.
"""

import importlib.metadata
import importlib.util
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
PACKAGE = ROOT / "streams/turnstream"

_DIRECTIVES = {
    "language_level": 3,
    "annotation_typing": False,  # annotations are for mypy: only a .pxd file gives a C type
    "overflowcheck": True,
    "nonecheck": True,
    "binding": False,
    "auto_pickle": False,
}
_FLAGS = [] if os.name == "nt" else ["-O2", "-g0"]

_spec = importlib.util.spec_from_file_location("compiled", PACKAGE / "compiled.py")
compiled = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(compiled)


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if build() and version != "editable":
            build_data.update(pure_python=False, infer_tag=True)
            build_data["force_include"][str(compiled.FOLDER)] = str(
                compiled.FOLDER.relative_to(PACKAGE.parent)
            )


def build(is_strict=False):
    """Whether it worked: it takes a C compiler and Python's headers. Compiles only what has changed.

    With `is_strict` it raises if they are there and a module fails, lest the tests pass without it.
    """
    from setuptools.errors import CCompilerError, ExecError, PlatformError

    typed = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.pxd"))
    names = [one.with_suffix(suffix).as_posix() for one in typed for suffix in (".py", ".pxd")]
    sources = {name: (PACKAGE / name).read_bytes() for name in names}
    modules = [".".join(("turnstream", *one.with_suffix("").parts)) for one in typed]
    work = _stage(sources)
    has_compiler = False
    try:
        with chdir(work):
            _try_compiler()
            has_compiler = True
            files = _compile(modules)
    except (CCompilerError, ExecError, PlatformError) as error:
        if is_strict and has_compiler:
            raise
        print(f"Turnstream is not compiled, and will run in pure Python: {error}", file=sys.stderr)
        return False
    shutil.rmtree(compiled.FOLDER, ignore_errors=True)
    compiled.FOLDER.mkdir(parents=True)
    for module, file in zip(modules, files, strict=True):
        shutil.copy(work / file, compiled.file_of(module))
    digests = {name: compiled.digest(text) for name, text in sources.items()}
    compiled.MANIFEST.write_text(json.dumps({"modules": modules, "sources": digests}))
    return True


def _stage(sources):
    """Returns the folder to build in. A file that is the same keeps its time, so it is not compiled again."""
    # Any module may rest on any type, so a change of one starts afresh.
    types = {name: text for name, text in sources.items() if name.endswith(".pxd")}
    recipe = compiled.digest(
        repr((types, Path(__file__).read_bytes(), importlib.metadata.version("cython"))).encode()
    )
    work = ROOT / "build" / compiled.FOLDER.name / recipe
    if not work.exists():
        shutil.rmtree(work.parent, ignore_errors=True)
    files = sources | {folder / "__init__.py": b"" for name in sources for folder in Path(name).parents}
    for name, text in files.items():
        path = work / "turnstream" / name
        if not path.exists() or path.read_bytes() != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text)
    return work


def _try_compiler():
    from setuptools import Extension

    Path("probe.c").write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
    _link([Extension("probe", ["probe.c"])])


def _compile(modules):
    from Cython.Build import cythonize
    from setuptools import Extension

    extensions = [
        Extension(one, [f"{one.replace('.', '/')}.py"], extra_compile_args=_FLAGS) for one in modules
    ]
    return _link(cythonize(extensions, compiler_directives=_DIRECTIVES, quiet=True))


def _link(extensions):
    from setuptools import Distribution

    command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = "lib", "temp", True
    command.ensure_finalized()
    command.run()
    return [command.get_ext_fullpath(one.name) for one in extensions]


if __name__ == "__main__":
    build(is_strict=True)
