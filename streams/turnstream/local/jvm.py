"""A Java runtime that can run Kafka, and jars from Maven."""

import hashlib
import os
import re
import shutil
import ssl
import subprocess
import warnings
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from string import Template

from turnstream.errors import TurnstreamError
from turnstream.local.cache import cache_folder, installed
from turnstream.local.process import Process
from turnstream.local.programs import conda_program, program

_OLDEST_JAVA = 17
_COORDINATE = re.compile(r"([\w.-]+):([\w.-]+):([\w.-]+)")
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_TRUST_STORE_PASSWORD = "changeit"  # Java's default; the store holds only public certificates.


def java() -> Path:
    """The `java` on PATH if it is 17 or later, else conda-forge's."""
    return _system_java() or conda_program("java", "openjdk=25").resolve()


def jars(*coordinates: str) -> Path:
    """A folder of the jars that `group:artifact:version` coordinates need at run time."""
    if not coordinates or not all(map(_COORDINATE.fullmatch, coordinates)):
        raise TurnstreamError(f"Maven coordinates must be group:artifact:version, not {coordinates}.")
    digest = hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:12]
    return installed(f"jars/{digest}", ", ".join(coordinates), lambda folder: _fetch(coordinates, folder))


def _system_java() -> Path | None:
    if not (found := shutil.which("java")):
        return None
    # Asked for its home, since what is on PATH is often a shim.
    answer = subprocess.run([found, "-XshowSettings:properties", "-version"], capture_output=True, text=True)
    version = re.search(r"java\.specification\.version = (\d+)", answer.stderr)
    home = re.search(r"java\.home = (.+)", answer.stderr)
    return Path(home[1], "bin", "java") if home and version and int(version[1]) >= _OLDEST_JAVA else None


def _fetch(coordinates: tuple[str, ...], folder: Path) -> None:
    dependencies = "".join(_DEPENDENCY.format(*coordinate.split(":")) for coordinate in coordinates)
    pom = folder / "pom.xml"
    template = Template(files("turnstream.local").joinpath("pom.xml").read_text())
    pom.write_text(template.substitute(dependencies=dependencies))
    runtime = java()
    # conda-forge's JDK ignores the system's certificates, so it would fail behind a private CA.
    trust = [] if _system_java() else _system_trust(folder / "trust.p12")
    command: list[str | Path] = [
        program("mvn", "maven"),
        *("--batch-mode", "--quiet", "--strict-checksums", "--update-snapshots", f"--file={pom}"),
        f"-Dmaven.repo.local={cache_folder() / 'downloads' / 'maven'}",
        f"-DoutputDirectory={folder}",
        "-DincludeScope=runtime",
        *trust,
        _COPY_JARS,
    ]
    environment = {
        "JAVA_HOME": str(runtime.parents[1]),
        "MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 {os.environ.get('MAVEN_OPTS', '')}",
    }
    Process("Maven", command, log=folder / "maven.log", environment=environment).run()


def _system_trust(store: Path) -> list[str]:
    """Write the certificates that Python trusts as a Java trust store; return the options that use it."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

    certificates = []
    for der in ssl.create_default_context().get_ca_certs(binary_form=True):
        # A few old roots break the standard in ways that the parser warns of or refuses.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            alias = hashlib.sha256(der).hexdigest().encode()
            certificates.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), alias))
    if not certificates:
        return []
    encryption = BestAvailableEncryption(_TRUST_STORE_PASSWORD.encode())
    store.write_bytes(pkcs12.serialize_java_truststore(certificates, encryption))
    return [
        f"-Djavax.net.ssl.trustStore={store}",
        f"-Djavax.net.ssl.trustStorePassword={_TRUST_STORE_PASSWORD}",
    ]
