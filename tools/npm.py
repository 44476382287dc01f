"""Runs npm for the TypeScript client, with Node fetched if need be: `python tools/npm.py run lint`."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from filelock import FileLock

from turnstream.local.programs import conda_program

CLIENT = Path(__file__).parent.parent / "client/typescript"
OLDEST_NODE = 20


@cache
def node():
    """The one on PATH, if it is new enough and has npm."""
    if (found := shutil.which("node")) and shutil.which("npm"):
        version = subprocess.run([found, "--version"], capture_output=True, text=True, check=True).stdout
        if int(version.lstrip("v").partition(".")[0]) >= OLDEST_NODE:
            return Path(found)
    return conda_program("node", "nodejs")


def npm(*args, folder=CLIENT, **options):
    quiet = {f"npm_config_{name}": "false" for name in ("audit", "fund", "update_notifier", "package_lock")}
    environment = {**os.environ, **quiet, "PATH": f"{node().parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["npm", *map(str, args)], cwd=folder, env=environment, check=True, **options)


def when_changed(stamp, sources, action):
    """Several test processes may ask at once."""
    stamp.parent.mkdir(exist_ok=True)
    with FileLock(f"{stamp}.lock"):
        if not stamp.exists() or any(one.stat().st_mtime > stamp.stat().st_mtime for one in sources):
            action()
            stamp.touch()


def install_tools():
    stamp = CLIENT / "node_modules/.installed"
    when_changed(stamp, [CLIENT / "package.json"], lambda: npm("install", "--ignore-scripts"))


@cache
def built():
    """The folder of the compiled client."""
    install_tools()
    sources = [*(CLIENT / "src").rglob("*"), CLIENT / "tsconfig.json"]
    when_changed(CLIENT / "node_modules/.built", sources, lambda: npm("run", "build"))
    return CLIENT / "dist"


def install_packed(folder, dependencies=None):
    """As a user would get it, beside the `dependencies` of that `package.json`."""
    install_tools()
    packed = npm("pack", "--silent", "--pack-destination", folder, capture_output=True, text=True)
    (folder / "package.json").write_text(dependencies.read_text() if dependencies else "{}")
    npm("install", "--ignore-scripts", f"./{packed.stdout.split()[-1]}", folder=folder)


if __name__ == "__main__":
    try:
        install_tools()
        npm(*sys.argv[1:])
    except subprocess.CalledProcessError as failed:
        sys.exit(failed.returncode)
