"""promtool, which conda-forge's Prometheus leaves out."""

import shutil
import tempfile
from pathlib import Path

from turnstream.local import Process
from turnstream.local.cache import installed
from turnstream.local.programs import conda_program

_MODULE = "github.com/prometheus/prometheus/cmd/promtool"
_VERSION = "v0.305.0"  # Prometheus 3.5.0


def promtool():
    """From PATH; else unpacked from the system's apt sources, in seconds; else built, in minutes."""
    if found := shutil.which("promtool"):
        return Path(found)
    install = unpack if shutil.which("apt-get") else build
    return installed("promtool/program", "promtool", install) / "promtool"


def unpack(folder):
    """With package lists of its own, so it needs no root and changes nothing on the system."""
    apt = 'apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" -o Debug::NoLocking=1'
    script = f"""
        mkdir partial
        {apt} update
        {apt} download promtool || {apt} download prometheus
        dpkg-deb --extract *.deb unpacked
        mv unpacked/usr/bin/promtool "$1"
    """
    _in_scratch(script, folder)


def build(folder):
    script = f"""
        export GOPATH="$PWD/path" GOCACHE="$PWD/cache" GOFLAGS=-modcacherw CGO_ENABLED=0
        "$2" mod init scratch
        "$2" get {_MODULE}@{_VERSION}
        "$2" build -o "$1/promtool" {_MODULE}
    """
    _in_scratch(script, folder, conda_program("go", "go-nocgo"))


def _in_scratch(script, folder, *arguments):
    with tempfile.TemporaryDirectory() as scratch:
        command = ["sh", "-ec", f'cd "$0"\n{script}', scratch, folder, *arguments]
        Process("Installing promtool", command, log=folder / "install.log").run()
