"""OpenAI's Chat Completions API, and servers compatible with it."""

from turnstream.providers.calls import CallReader
from turnstream.providers.fields import Fields, count, fields, items, name
from turnstream.providers.openai_usage import CHAT, read_usage


class OpenAIChat(CallReader):
    _unfinished_choices: frozenset[int] = frozenset()
    _finished_choices: frozenset[int] = frozenset()

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "choices" in record or "prompt_tokens" in fields(record.get("usage"))

    @staticmethod
    def is_filler(record: Fields) -> bool:
        # Azure's content filter reports in chunks that have no id.
        return record.get("id") == "" and not record.get("usage") and record.get("object") == ""

    @staticmethod
    def id_of(record: Fields) -> str | None:
        return name(record.get("id"))

    def continues_with(self, record: Fields) -> bool:
        if "error" in record and "choices" not in record:
            return not self.finished
        if not _is_chunk(record):  # unless it is such a server's last chunk
            return not self.finished and self._call.id is not None and self.id_of(record) == self._call.id
        if record.get("usage"):
            return True
        opens = any(fields(fields(one).get("delta")).get("role") for one in items(record.get("choices")))
        # Some servers repeat ids and some repeat the role, so neither alone marks a new stream.
        return not opens or (self._call.id is not None and not self.finished)

    def _read(self, record: Fields) -> None:
        call = self._call
        call.id = call.id or name(record.get("id"))
        call.model = name(record.get("model")) or call.model
        call.service_tier = name(record.get("service_tier")) or call.service_tier
        call.created = call.created or record.get("created")
        choices = items(record.get("choices"))
        usage = record.get("usage") or fields(record.get("x_groq")).get("usage")
        if self._streaming or _is_chunk(record):
            self._follow(record)
            # A running figure comes beside unfinished choices; the last chunk has none.
            if choices or usage:
                self.finished = not self._unfinished_choices if choices else True
            if not self.finished:
                call.usage = usage = None
        else:
            call.finish_reason = name(fields(choices[0]).get("finish_reason")) if choices else None
            self.finished = self.closed = True
        if usage:
            call.usage = read_usage(fields(usage), CHAT)

    def _follow(self, chunk: Fields) -> None:
        for choice in map(fields, items(chunk.get("choices"))):
            index = count(choice.get("index")) or 0
            if reason := name(choice.get("finish_reason")):
                self._call.finish_reason = reason
                self._finished_choices |= {index}
                self._unfinished_choices -= {index}
            elif index not in self._finished_choices:
                self._unfinished_choices |= {index}


def _is_chunk(record: Fields) -> bool:
    """Some servers call a chunk a completion, and some put a `delta` beside a whole response's message."""
    kind, choices = record.get("object"), record.get("choices")
    if kind == "chat.completion.chunk" or (choices == [] and kind != "chat.completion"):
        return True
    for one in items(choices):
        if "delta" in (choice := fields(one)) and not (choice.get("message") and choice.get("finish_reason")):
            return True
    return False
