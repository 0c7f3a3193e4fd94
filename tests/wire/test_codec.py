"""The sending and receiving halves of the codec, joined with no process between them."""

import gc
import itertools
import os
import pickle
import tracemalloc
from collections import deque

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from glasspool import SharedBuffer
from glasspool._transport import codec, wire
from glasspool._transport.array_buffers import ArrayBuffers
from glasspool._transport.codec import INLINE_LIMIT, MAX_SHARED_BUFFERS, Packer, Payload
from glasspool._transport.endpoint import _PIPE_LIMIT, IN_MAILBOX, Endpoint
from glasspool._transport.mailbox import LARGEST, Mailbox
from glasspool._transport.segments import Segments
from glasspool._transport.shared_buffer import Descriptor
from glasspool._transport.wire import Decoder, frame
from support.garbling import header

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)

HEADER = len(header(0, 0))
LENGTH_FIELDS = 16  # The length and its masked copy.

octets = st.integers(0, 255)
times = st.floats(allow_nan=False)
long_bodies = st.integers(wire._SHORT + 1, wire._SHORT + 60).map(bytes)
bodies = st.binary(max_size=120) | st.just(bytes(wire._SHORT)) | long_bodies
numbers = st.integers(-(2**63), 2**63 - 1)
frames = st.tuples(octets, octets, numbers, times, times, times, times, bodies)
cuts = st.lists(st.integers(0, 2**20), max_size=8)


def filled(size):
    """Its period is prime, so bytes that are shifted or swapped show."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


sizes = st.sampled_from([codec._OUT_OF_BAND, INLINE_LIMIT, 1 << 16, _PIPE_LIMIT]).flatmap(
    lambda threshold: st.integers(threshold - 32, threshold + 2)
)
large = sizes.map(filled)
small = st.none() | st.integers() | times | st.text(max_size=8) | st.binary(max_size=8)
leaves = small | large | large.map(bytearray)
values = leaves | st.lists(leaves | st.dictionaries(small, leaves, max_size=2), max_size=3)


def encode(sent):
    return b"".join(frame(kind, id_, body, route, *rest) for kind, route, id_, *rest, body in sent)


def split(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def decode(pieces):
    decoder = Decoder()
    return [found for piece in pieces for found in decoder.feed(piece)], decoder.garbled


class Files(deque):
    """Passes descriptors within one process."""

    def send_files(self, files, required=True):
        self.append([Descriptor(os.dup(file.fd)) for file in files])

    def receive_files(self, count):
        return self.popleft()


def carry(sent, cuts=(), local=True, segments=True):
    """Packs and frames every value, and only then decodes and loads them."""
    packer, files, data = Packer(local), Files(), b""
    sender, receiver = (Endpoint(files, Segments(count=1), ArrayBuffers(count=1)) for _ in range(2))
    if not segments:
        sender.store = lambda *_: None
    for value in sent:
        body, route = packer.pack(value), 0
        if isinstance(body, Payload):
            body, route = sender.send(body, sender.store(body))
        data += frame(wire.RESULT, 0, body, route)
    found, garbled = decode(split(data, cuts))
    assert not garbled
    return [receiver.receive(body, route).load() for _, route, *_, body in found]


@seeded
@given(st.lists(frames, max_size=4), cuts)
def test_any_split_decodes_to_the_frames_that_were_sent(sent, cuts):
    assert decode(split(encode(sent), cuts)) == (sent, False)


@settings(seeded, max_examples=25)
@given(st.lists(frames, min_size=1, max_size=3))
def test_a_frame_comes_out_with_its_last_byte_and_not_before(sent):
    data, decoder = encode(sent), Decoder()
    ends = itertools.accumulate(len(encode([one])) for one in sent)
    seen = {end: decoder.feed(data[end - 1 : end]) for end in range(1, len(data) + 1)}
    assert {end: found for end, found in seen.items() if found} == {
        end: [one] for end, one in zip(ends, sent, strict=True)
    }


@seeded
@given(st.lists(frames, min_size=1, max_size=3), st.data(), cuts)
def test_a_flipped_bit_in_a_length_keeps_earlier_frames_and_ends_decoding(sent, draws, cuts):
    index = draws.draw(st.integers(0, len(sent) - 1))
    byte, bit = divmod(draws.draw(st.integers(0, 8 * LENGTH_FIELDS - 1)), 8)
    data = bytearray(encode(sent))
    data[len(encode(sent[:index])) + byte] ^= 1 << bit
    assert decode([*split(bytes(data), cuts), encode(sent)]) == (sent[:index], True)


@seeded
@given(st.lists(frames, max_size=2), st.binary(min_size=1, max_size=120), cuts)
@example([], bytes(HEADER), [])
@example([], b"\xff" * HEADER, [])
def test_junk_between_frames_is_noticed_however_it_is_split(sent, junk, cuts):
    data = encode(sent) + junk + frame(wire.RESULT)
    assert decode(split(data, cuts)) == (sent, True)


@seeded
@given(st.lists(frames, max_size=2), long_bodies, st.data(), cuts)
def test_a_long_frame_that_is_cut_short_is_never_completed_by_others(sent, body, draws, cuts):
    whole = frame(wire.RESULT, 0, body)
    kept = draws.draw(st.integers(HEADER, HEADER + len(body)))
    data = encode(sent) + whole[:kept] + encode(sent) + whole
    assert decode(split(data, cuts)) == (sent, True)


@seeded
@given(st.integers(2**20, 2**64 - 1), st.binary(max_size=200), st.booleans(), cuts)
@example(2**30, b"x", True, [])
def test_a_claimed_length_allocates_nothing(length, rest, well_formed, cuts):
    start = header(wire.RESULT, length) if well_formed else length.to_bytes(8, "little") * 8
    pieces = split(start + rest, cuts)
    tracemalloc.start()
    try:
        found, _ = decode(pieces)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert found == []
    assert peak < 2**19


@seeded
@given(st.lists(values, max_size=3), cuts, st.booleans(), st.booleans())
@pytest.mark.filterwarnings("ignore:Generating overly large repr")  # It would hide a failure.
def test_values_arrive_equal_and_of_the_same_type_on_every_route(sent, cuts, local, segments):
    received = carry(sent, cuts, local, segments)
    assert received == sent
    assert list(map(type, received)) == list(map(type, sent))


@seeded
@given(
    st.lists(st.tuples(sizes, st.booleans()), min_size=1, max_size=3), st.booleans(), st.booleans()
)
def test_buffers_keep_their_content_and_writability_at_every_size(shapes, local, segments):
    sent = [bytearray(filled(size)) if writable else filled(size) for size, writable in shapes]
    (received,) = carry([[pickle.PickleBuffer(buffer) for buffer in sent]], (), local, segments)
    assert [bytes(buffer) for buffer in received] == sent
    assert [not memoryview(buffer).readonly for buffer in received] == [w for _, w in shapes]


@pytest.mark.parametrize("before", [b"small", filled(1 << 17)], ids=["small", "large"])
def test_a_value_that_fails_half_way_leaves_nothing_in_the_next_message(before):
    packer = Packer(shares_memory=True)
    first = packer.pack([b"small", "next"])
    with pytest.raises(TypeError, match="generator"):
        packer.pack([before, (item for item in ())])
    assert packer.pack([b"small", "next"]) == first


def test_one_shared_buffer_too_many_names_the_limit():
    # Copies of one handle, since macOS allows a process 256 descriptors by default.
    buffer = SharedBuffer(1)
    file = buffer._prepare_to_send()
    handles = [SharedBuffer._of_file(file, 1) for _ in range(MAX_SHARED_BUFFERS + 1)]
    assert isinstance(Packer(shares_memory=True).pack(handles[1:]), Payload)
    with pytest.raises(ValueError, match="250 SharedBuffers at most"):
        Packer(shares_memory=True).pack(handles)


@settings(seeded, max_examples=200)
@given(st.lists(st.integers(1, 40_000) | st.integers(-8, -1), max_size=60))
@example([32_704, 32_768, -1, 32_704, 1, -1, -1, 65_536])
def test_a_mailbox_never_overwrites_an_unread_payload(steps):
    """A positive step posts that many bytes, and a negative one reads one of the unread."""
    outbox, file = Mailbox.create(1)
    inbox, unread = Mailbox.open(file), []
    for number, step in enumerate(steps):
        if step > 0:
            data = bytes([number + 1]) * step
            place = outbox.post([memoryview(data)], step)
            assert place or unread
            if place:
                unread.append((inbox.collect(place), data))
        elif unread:
            unread.pop((-1 - step) % len(unread))[0].discard()
        assert all(payload.content == data for payload, data in unread)
        assert outbox.is_empty == (not unread)


def test_a_mailbox_grows_to_hold_what_is_unread_but_only_to_its_limit():
    packer, files = Packer(shares_memory=True), Files()
    sender, receiver = (Endpoint(files, Segments(count=1), ArrayBuffers(count=1)) for _ in range(2))

    def routes(count):
        sent, unread, taken = [bytes([n]) * 100_000 for n in range(count)], [], []
        for value in sent:
            body, route = sender.send(packer.pack(value))
            unread.append(receiver.receive(body, route))
            taken.append(route)
        assert [payload.load() for payload in unread] == sent
        return set(taken)

    assert routes(150) > {IN_MAILBOX}
    assert routes(30) == {IN_MAILBOX}
    assert sender.shared_bytes == LARGEST


class CallOnLoad:
    def __init__(self, fn, *args):
        self.parts = fn, args

    def __reduce__(self):
        return self.parts


@pytest.fixture
def threshold():
    before = gc.get_threshold()
    yield before
    gc.set_threshold(*before)


def collections_so_far():
    return sum(generation["collections"] for generation in gc.get_stats())


def test_no_garbage_is_collected_during_a_load_and_collection_resumes_after_it(threshold):
    count, lists = CallOnLoad(collections_so_far), [[] for _ in range(30_000)]
    ((before, _, after),) = carry([[count, lists, CallOnLoad(collections_so_far)]])
    assert before == after
    assert gc.get_threshold() == threshold
    with pytest.raises(ValueError, match="not a number"):
        carry([[lists, CallOnLoad(int, "not a number")]])
    assert gc.get_threshold() == threshold


def test_a_threshold_that_the_program_sets_during_a_load_stays(threshold):
    carry([[filled(INLINE_LIMIT), CallOnLoad(gc.set_threshold, 1234)]])
    assert gc.get_threshold()[0] == 1234
