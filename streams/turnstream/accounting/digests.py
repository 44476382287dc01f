"""Eight bytes for which event this is, and eight for what it means.

Digests are stored, so they may never change: payload fields are only ever added at the end, and the
meaning stays version 1's. `tests/stored` holds them to that.
"""

from msgspec import msgpack
from msgspec.structs import astuple
from xxhash import xxh3_64_digest

from turnstream.model.events import Event, Observation, ObservationEvent, Outcome, Transform, TransformEvent

SIZE = 8

_OBSERVATION_FIELDS = 18
_TRANSFORM_FIELDS = 6
_OUTCOME_FIELDS = 5
_TRANSFORM_SEED = 1
# No id starts so. A seed would not do: with one, a short id gets the digest that its neighbour has without.
_EXTRAS_PREFIX = b"\xff"
_MARK_PREFIX = b"\xfe"
_SPARE_PREFIX = b"\xfd"
_PROVIDER_PREFIX = b"\xfc"
_STATED_COST_PREFIX = b"\xfb"
_SHORT_ID = 16
_THE_OUTCOME = b"outcome."


class _PackedObservation(Observation, array_like=True):
    pass


_pack = msgpack.Encoder().encode
_pack_into = msgpack.Encoder().encode_into
unpack_observation = msgpack.Decoder(_PackedObservation).decode


def of_event(event: Event) -> tuple[bytes, bytes]:
    """Its identity and its meaning."""
    *_, payload = astuple(event)
    return of_payload(payload, bytearray())


def of_payload(payload: Observation | Transform | Outcome, packed: bytearray) -> tuple[bytes, bytes]:
    """The same. Leaves in `packed` what the meaning is the digest of."""
    fields = astuple(payload)
    if type(payload) is Observation:
        name = payload.id
        identity, meant = xxh3_64_digest(name.encode()), _OBSERVATION_FIELDS
    elif type(payload) is Transform:
        identity, meant = xxh3_64_digest(payload.id.encode(), _TRANSFORM_SEED), _TRANSFORM_FIELDS
    else:
        identity, meant = _THE_OUTCOME, _OUTCOME_FIELDS
    _pack_into(fields[:meant], packed)  # a new buffer would have to grow several times
    return identity, xxh3_64_digest(packed)


def meaning_of_call(call: Observation) -> bytes:
    return xxh3_64_digest(_pack(astuple(call)[:_OBSERVATION_FIELDS]))


def of_extras(call: Observation) -> tuple[bytes, bytes]:
    """This and the next two are an identity and a meaning of their own, for something that sets a price."""
    extras = [sorted((one or {}).items()) for one in (call.price_context, call.billed_units)]
    return _of_part(_EXTRAS_PREFIX, call, extras)


def of_provider(call: Observation, provider: str | None) -> tuple[bytes, bytes]:
    return _of_part(_PROVIDER_PREFIX, call, provider)


def of_stated_cost(call: Observation) -> tuple[bytes, bytes]:
    return _of_part(_STATED_COST_PREFIX, call, call.stated_cost_nano_usd)


def _of_part(prefix: bytes, call: Observation, part: object) -> tuple[bytes, bytes]:
    return xxh3_64_digest(prefix + call.id.encode()), xxh3_64_digest(_pack(part))


def shortened(identities: bytes) -> bytes:
    """Half of each: a closed turn is kept for long, and a false match only leaves a late call unadded."""
    return identities[::2]


def has_short_id(event: Event) -> bool:
    """Then the other kind may have its identity: the transform `e10` has the observation `e17`'s."""
    if isinstance(event, ObservationEvent):
        return len(event.observation.id) <= _SHORT_ID
    return isinstance(event, TransformEvent) and len(event.transform.id) <= _SHORT_ID


def mark_of(identity: bytes) -> bytes:
    """Kept beside the identity of a transform with a short id, to tell it from an observation's."""
    return xxh3_64_digest(_MARK_PREFIX + identity)


def spare_for(identity: bytes) -> bytes:
    """For an event whose identity one of the other kind took first."""
    return xxh3_64_digest(_SPARE_PREFIX + identity)


def of_turn(session_id: str, turn_id: str, generation: int) -> bytes:
    return xxh3_64_digest(_pack((session_id, turn_id, generation)))
