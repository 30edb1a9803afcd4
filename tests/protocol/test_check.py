"""The check: it adds up, and its constants let no two flipped bits cancel."""

import numpy as np
import pytest
from support.simulated.workloads import random_words

from netsum.codec.runs import raw_run
from netsum.native import ffi, lib
from netsum.scapy.layers import Netsum, Words
from netsum_protocol.wire import CHECK_BASE, CHECK_PRIME, MAX_WORLD_SIZE, Kind, packet_bytes

MOST_WORDS = 16_000
"""That an engine accepts."""


def changes(*sums):
    """What a signed word can gain when these are added to it, wrapping or not."""
    return {change % 2**32 - wrap for change in sums if change % 2**32 for wrap in (0, 2**32)}


FLIPS = [sign << bit for bit in range(32) for sign in (1, -1)]


def packet(bitmap, words, **fields):
    return Netsum(seq=5, bitmap=bitmap, **fields) / Words(words=words.tolist())


def test_the_modulus_is_a_prime_over_ten_million_whose_residues_do_not_wrap():
    """256 never do. Salts make them uniform, so a sum of more has at most a normal's tails."""
    assert all(CHECK_PRIME % divisor for divisor in range(2, 4097))
    assert CHECK_PRIME > 10**7 and 256 * (CHECK_PRIME // 2) < 2**31
    variance = MAX_WORLD_SIZE * CHECK_PRIME**2 / 12
    assert 2 * np.exp(-(2.0**62) / (2 * variance)) < 1e-41


def test_no_one_or_two_flips_in_a_word_go_unseen():
    both = changes(*FLIPS, *(first + second for first in FLIPS for second in FLIPS))
    assert all(change % CHECK_PRIME for change in both)


def test_no_flips_in_two_words_cancel():
    """They would, were the ratio of the words' weights also a ratio of two changes."""
    one = changes(*FLIPS)
    ratios = {a * pow(b, -1, CHECK_PRIME) % CHECK_PRIME for a in one for b in one}
    apart = (pow(CHECK_BASE, distance, CHECK_PRIME) for distance in range(1, MOST_WORDS + 1))
    assert ratios.isdisjoint(apart)


def test_checks_add_up_and_any_flipped_bit_of_the_words_shows():
    a, b = random_words(np.random.default_rng(1), (2, 4))
    check = (packet(0b001, a).expected_check() + packet(0b110, b).expected_check()) % 2**32
    assert packet(0b111, a + b, check=check).check_holds()
    assert not packet(0b011, a + b, check=check).check_holds()
    for bit in range(128):
        flipped = a + b
        flipped[bit // 32] ^= np.uint32(1 << bit % 32)
        assert not packet(0b111, flipped, check=check).check_holds()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_engine_agrees_with_scapy_where_its_products_are_largest(sign):
    count = 2048
    large = [pow(CHECK_BASE, i + 1, CHECK_PRIME) < CHECK_PRIME // 2 for i in range(count)]
    words = (np.where(large, sign, -sign) * (2**31 - 1)).astype(np.int32).view(np.uint32)
    config = ffi.new("ns_config *", {"words": count, "ranks": 2, "ring": 1})
    engine = ffi.gc(lib.ns_engine_new(config, 0), lib.ns_engine_free)
    run, buffer = raw_run(words, None, words.nbytes), ffi.new("uint8_t[]", packet_bytes(count))
    lib.ns_engine_submit(engine, run.c)
    for _ in range(2):
        size = lib.ns_engine_poll(engine, buffer, 0)
    sent = Netsum(ffi.buffer(buffer, size)[:])
    assert (sent.kind, sent.check) == (Kind.CONTRIBUTION, sent.expected_check())
