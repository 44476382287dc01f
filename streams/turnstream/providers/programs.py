"""What a command line says of whether its program calls a model."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal

from turnstream.providers.http.endpoints import endpoint_at

Kind = Literal["harmless", "unknown", "agent"]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


AGENTS = _names(
    "claude claude-code codex gemini gemini-cli aider opencode goose copilot cursor-agent qwen amp crush "
    "cline droid kiro-cli openhands llm ollama sgpt aichat"
)
HARMLESS = _names(
    "git hg svn ls cat head tail grep rg ag sed awk sort uniq cut tr wc diff patch cmp jq yq echo printf "
    "true false test sleep cd pwd mkdir rmdir rm cp mv ln touch chmod stat file du df tree tee date uname "
    "hostname whoami id which ps tar zip unzip gzip gunzip zstd ffmpeg ffprobe convert magick pdftotext "
    "pdfinfo pandoc dot ldconfig lsb_release sw_vers sysctl gcc ld objdump"
)
_SHELLS = _names("sh bash zsh dash ksh cmd powershell pwsh")
# These run the program that one of their arguments names.
_LAUNCHERS = _names(
    "env sudo nohup nice time timeout exec xargs npx bunx npm pnpm yarn uv uvx pipx "
    "node bun deno python python3"
)
_FETCHERS = _names("curl wget http https xh")
_ONLY_DESCRIBES = _names("--version --help -V -h")
_OLLAMA_HOUSEKEEPING = _names("list ls ps pull rm show serve stop")
_ASSIGNMENT = re.compile(r"\w+=")
_SUFFIX = re.compile(r"\.(exe|cmd|m?js)$|@.*")
_ORDER = ("harmless", "unknown", "agent")
# A shell's script is split slowly, and a long one is mostly a prompt or a file.
_LONGEST_SCRIPT = 2000


def kind_of_command(words: Sequence[str]) -> Kind:
    """A single word may be a shell's script."""
    is_path = len(words) == 1 and _name(words[0]) in AGENTS
    return _kind_of_script(words[0]) if len(words) == 1 and not is_path else _kind(words)


def _kind(words: Sequence[str]) -> Kind:
    if not words:
        return "harmless"
    program, rest = _name(words[0]), words[1:]
    if len(rest) == 1 and rest[0] in _ONLY_DESCRIBES:
        return "harmless"
    if program in _SHELLS and len(rest) > 1:
        flags = [at for at, word in enumerate(rest[:-1]) if re.fullmatch(r"-[a-z]*c|/c|-Command", word)]
        return _kind_of_script(rest[flags[0] + 1]) if flags else "unknown"
    if program in _LAUNCHERS:
        starts = (at for at, word in enumerate(rest[:6]) if _name(word) in AGENTS | _SHELLS | _FETCHERS)
        at = next(starts, None)
        return "unknown" if at is None else _kind(rest[at:])
    if program in _FETCHERS:
        urls = (word.partition("?")[0] for word in rest if word.startswith(("http://", "https://")))
        return "agent" if any(map(endpoint_at, urls)) else "unknown"
    if program == "ollama" and _OLLAMA_HOUSEKEEPING.intersection(rest[:1]):
        return "harmless"
    return "agent" if program in AGENTS else "harmless" if program in HARMLESS else "unknown"


def _kind_of_script(script: str) -> Kind:
    kinds = [_kind(words) for words in _commands(script[:_LONGEST_SCRIPT])]
    if len(script) > _LONGEST_SCRIPT or "`" in script or "$(" in script:
        kinds.append("unknown")
    return max(kinds, key=_ORDER.index, default="harmless")


def _commands(script: str) -> Iterator[list[str]]:
    tokens = shlex.shlex(script.replace("\n", " ;\n"), posix=True, punctuation_chars="();|&")
    tokens.whitespace_split = True
    words: list[str] = []
    try:
        for token in tokens:
            if not token.strip("();|&") and not (words and words[-1].endswith(">")):
                yield words
                words = []
            elif words or not _ASSIGNMENT.match(token):
                words.append(token)
    except ValueError:  # a quote is left open
        yield ["?"]
    yield words


def _name(word: str) -> str:
    """Of a program or a package, without its folder, its scope or its version."""
    return _SUFFIX.sub("", word.replace("\\", "/").rpartition("/")[2]).lower()
