"""Setting aside the messages that have no result."""

from typing import Literal, NamedTuple

from evenscore.core.kafka.reader import Record
from evenscore.core.kafka.settings import Headers

from ..deployment.outputs.producer import Message
from .messages import origin

DeadLetterReason = Literal["unreadable", "invalid", "upstream", "too_large", "error"]

_EXPLANATION_BYTES, _SHORT_EXPLANATION_BYTES = 1000, 400
_NOTES = ("evenscore-error", "evenscore-origin", "evenscore-reason", "evenscore-omitted")


class DeadLetter(NamedTuple):
    record: Record
    reason: DeadLetterReason
    explanation: str

    def whole(self) -> Message:
        """Keep the message as it came. Notes from an earlier refusal give way to these."""
        own = [header for header in self.record.headers if header[0] not in _NOTES]
        headers = [*own, *self._notes(_EXPLANATION_BYTES)]
        return Message(self.record.value or b"", self.record.key, headers, about=self)

    def stub(self) -> Message:
        """Say only where the message is. This is always a small message, which a topic must take."""
        omitted = ("evenscore-omitted", b"%d" % len(self.record.value or b""))
        return Message(b"", None, [*self._notes(_SHORT_EXPLANATION_BYTES), omitted])

    def _notes(self, most_bytes: int) -> Headers:
        explanation = self.explanation.encode(errors="replace")[:most_bytes].decode(errors="ignore")
        notes = (explanation, origin(self.record), self.reason)
        return [(name, note.encode()) for name, note in zip(_NOTES, notes, strict=False)]
