"""Programs from PATH, or else from conda-forge."""

import asyncio
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.local.cache import cache_folder, installed


def program(name: str, package: str | None = None) -> Path:
    """Find the program `name`. Unless it is on PATH, install `package` (by default, of the same name)."""
    found = shutil.which(name)
    return Path(found) if found else conda_program(name, package or name)


def conda_program(name: str, package: str) -> Path:
    """The program `name` of a conda-forge package, which may carry a version: `openjdk=21`."""
    folder = "programs/" + re.sub(r"[^\w.]+", "-", package)
    path = installed(folder, package, lambda prefix: _install(package, prefix)) / "bin" / name
    if not path.exists():
        raise TurnstreamError(f"conda-forge's {package} has no program {name}; put {name} on PATH.")
    return path


def _install(package: str, prefix: Path) -> None:
    try:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            asyncio.run(_solve_and_link(package, prefix))
        else:
            with ThreadPoolExecutor(1) as thread:  # Event loops do not nest.
                thread.submit(asyncio.run, _solve_and_link(package, prefix)).result()
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())[:300]
        raise TurnstreamError(
            f"Cannot install {package} from conda-forge: {cause}; check the network, or put it on PATH."
        ) from error


async def _solve_and_link(package: str, prefix: Path) -> None:
    import rattler  # Slow to load, and needed only on first use.

    downloads = cache_folder() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=downloads / "packages",
        execute_link_scripts=False,
        show_progress=sys.stderr.isatty(),
    )
