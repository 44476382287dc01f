"""Writes the TypeScript client's tables from the Python source: `python tools/write_typescript_tables.py`."""

import json
import re
from pathlib import Path

from turnstream.model import limits
from turnstream.providers import failures, hosts, programs
from turnstream.providers.http import endpoints, skeletons, unread
from turnstream.providers.http.refusals import is_refusal

TARGET = Path(__file__).parent.parent / "client/typescript/src/tables.ts"
HEAD = """\
// Written by tools/write_typescript_tables.py from the Python source. Do not edit.

import type { Rule } from "./reading/skeleton.js";

type Path = { format: string | null; inputs: string[]; pattern: RegExp };

"""


def regex(pattern):
    source = getattr(pattern, "pattern", pattern).replace("(?P<", "(?<")
    flags = ', "i"' * bool(getattr(pattern, "flags", 0) & re.IGNORECASE)
    return f"new RegExp({json.dumps(source)}{flags})"


def listed(lines, brackets="[]"):
    return "".join([brackets[0], *(f"\n  {line}," for line in lines), "\n", brackets[1]])


def mapping(table, write=json.dumps):
    return listed((f"{json.dumps(key)}: {write(value)}" for key, value in table.items()), "{}")


def set_of(values):
    return f"new Set({json.dumps(sorted(values))})"


def tables():
    urls = [*hosts.URL_PATTERNS.values(), *(pattern for _, pattern in hosts.REGIONAL_PATTERNS)]
    constants = {
        "MAX_NAME_BYTES": limits.MAX_NAME_BYTES,
        "MAX_LABELS": limits.MAX_LABELS,
        "ENDPOINTS: Path[]": listed(
            f"{{ format: {json.dumps(format)}, inputs: {json.dumps(inputs)}, pattern: {regex(pattern)} }}"
            for format, inputs, pattern in endpoints._PATTERNS
        ),
        "AZURE_DEPLOYMENT": regex(endpoints._AZURE_DEPLOYMENT),
        "PROVIDER_URLS": regex(re.sub(r"\(\?P<\w+>", "(?:", f"^(?:{'|'.join(urls)})")),
        "SHARED_HOSTS": regex(f"^(?:{unread.SHARED_HOSTS})"),
        "OTHER_MODEL_HOSTS": regex(f"^(?:{unread.OTHER_MODEL_HOSTS})"),
        "FREE_PATHS": regex(unread.FREE_PATHS),
        "SOCKET_PATHS": regex(unread.SOCKET_PATHS),
        "SOCKET_MESSAGE": regex(f"{unread.SOCKET_REQUEST}|{unread.SOCKET_STREAM}"),
        "AGENT_PROGRAMS": set_of(programs.AGENTS),
        "HARMLESS_PROGRAMS": set_of(programs.HARMLESS),
        "SHELLS": set_of(programs._SHELLS),
        "LAUNCHERS": set_of(programs._LAUNCHERS),
        "REFUSED": set_of(status for status in range(600) if is_refusal(status, False)),
        "REFUSED_BY_PROVIDER": set_of(status for status in range(600) if is_refusal(status, True)),
        "ERROR_WORDS": set_of({*failures._CAUSES, *map(_as_word, failures._REFUSED_CODES)}),
        "ERROR_PHRASES": listed(map(regex, failures._PHRASES.values())),
        "MODEL_MEMBERS": json.dumps(skeletons.MODEL_MEMBERS),
        "CONVERSATION": json.dumps(skeletons.CONVERSATION),
        "REQUEST: Rule": mapping(skeletons.REQUEST),
        "HEADERS": regex(skeletons.HEADERS),
        "IN_COUNTS: Rule": json.dumps(skeletons.IN_COUNTS),
        "FAILED_REPLY: Rule": mapping(skeletons.FAILED_REPLY),
        "MARKS: Record<string, RegExp>": mapping(skeletons.MARKS, regex),
        "REPLIES: Record<string, Rule>": mapping(
            skeletons.REPLIES, lambda rule: mapping(rule).replace("\n", "\n  ")
        ),
    }
    return HEAD + "".join(f"export const {name} = {value};\n" for name, value in constants.items())


def _as_word(code):
    return code.replace("_", "").removesuffix("error")


if __name__ == "__main__":
    TARGET.write_text(tables())
