"""A real Chromium, kept off the network."""

import shutil
import tempfile
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from turnstream.local import Process
from turnstream.local.cache import installed

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 320, "height": 640}

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# With package lists of its own, so it needs no root and changes nothing on the system.
_UNPACK = r"""
    cd "$0"
    apt() { apt-get -qq -o Dir::State::Lists="$PWD" -o Dir::Cache="$PWD" -o Debug::NoLocking=1 "$@"; }
    mkdir -p partial archives/partial
    apt update
    apt install --download-only --reinstall --no-install-recommends chromium chromium-common fonts-liberation
    for package in archives/*.deb; do dpkg-deb --extract "$package" "$1/root"; done
    echo '<fontconfig><include ignore_missing="yes">/etc/fonts/fonts.conf</include>
        <dir prefix="relative">root/usr/share/fonts</dir></fontconfig>' > "$1/fonts.conf"
    cat > "$1/chromium" <<'END'
#!/bin/sh
here=$(dirname "$0")
for folder in "$here"/root/usr/lib/*-linux-gnu "$here"/root/usr/lib/*-linux-gnu/*/ "$here"/root/lib/*-gnu
do LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
export LD_LIBRARY_PATH FONTCONFIG_FILE="$here/fonts.conf"
exec "$here/root/usr/lib/chromium/chromium" "$@"
END
    chmod +x "$1/chromium"
"""


def chromium():
    """From PATH, or else unpacked from the system's apt sources with the libraries that it lacks."""
    if found := next(filter(None, map(shutil.which, _NAMES)), None):
        return found
    assert shutil.which("apt-get"), f"These tests need a browser; put one of {', '.join(_NAMES)} on PATH."
    return installed("chromium/program", "Chromium", unpack) / "chromium"


def unpack(folder):
    with tempfile.TemporaryDirectory() as scratch:
        Process(
            "Installing Chromium", ["sh", "-ec", _UNPACK, scratch, folder], log=folder / "install.log"
        ).run()


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=_FLAGS, timeout=120_000)
        try:
            yield browser
        finally:
            browser.close()


def figure(page, name):
    """The large number under this name."""
    return page.locator(".figure", has=page.get_by_text(name, exact=True)).locator(".value")
