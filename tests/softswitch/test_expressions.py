"""The generated C agrees with unbounded integers, which BMv2 computes in."""

import operator
import random

from softswitch.programs import Program, assign, pack

INPUTS = {"a": 1, "b": 7, "c": -8, "d": 32, "e": -32, "f": 48, "g": -13, "n": 3}
OUTPUTS = (8, 24, 32, 40, 64, 72, 128)
PLAIN = {
    **{"+": operator.add, "-": operator.sub, "&": operator.and_, "|": operator.or_},
    **{"^": operator.xor, "<": operator.lt, ">=": operator.ge, "==": operator.eq},
    **{"and": lambda a, b: bool(a and b), "or": lambda a, b: bool(a or b)},
}
OPERATORS = {
    **PLAIN,
    **{"*": operator.mul, "<<": operator.lshift, ">>": operator.rshift, "~": operator.invert},
    "/": lambda a, b: b and a // b,
    "%": lambda a, b: b and a % b,
    "?": lambda condition, a, b: a if condition else b,
    "two_comp_mod": lambda a, n: (a + (1 << n - 1)) % (1 << n) - (1 << n - 1),
    "sat_cast": lambda a, n: max(-(1 << n - 1), min(a, (1 << n - 1) - 1)),
    "usat_cast": lambda a, n: max(0, min(a, (1 << n) - 1)),
}


def expression(rng, depth):
    if not depth:
        return rng.choice([*(f"h.{name}" for name in INPUTS), rng.getrandbits(33) - 99, 1])
    op, inner = rng.choice(list(OPERATORS)), lambda: expression(rng, depth - 1)
    if op in PLAIN:
        return op, inner(), inner()
    if op in ("/", "%"):
        return op, ("&", inner(), 0xFFFF_FFFF_FF), rng.choice(["h.n", "h.d"])
    if op in ("~", "?"):
        return (op, inner()) if op == "~" else (op, inner(), inner(), inner())
    right = {"*": ["h.c", "h.g"], "<<": ["h.n", 20], ">>": ["h.b", 31, 200]}.get(
        op, [5, 32, 33, 64]
    )
    return op, inner(), rng.choice(right)


def value_of(tree, fields):
    if isinstance(tree, tuple):
        return int(OPERATORS[tree[0]](*(value_of(part, fields) for part in tree[1:])))
    return fields[tree[2:]] if isinstance(tree, str) else tree


def edgy(rng, width):
    least = -(1 << -width - 1) if width < 0 else 0
    most = least + (1 << abs(width)) - 1
    return rng.choice([least, most, 0, rng.randint(least, most), rng.randint(least, most)])


def test_random_expressions():
    rng = random.Random(1)
    trees = [expression(rng, rng.randint(1, 3)) for _ in range(80)]
    outputs = {f"out{n}": rng.choice(OUTPUTS) for n in range(len(trees))}
    program = Program(**INPUTS, **outputs)
    device = program.ingress(*map(assign, (f"h.{name}" for name in outputs), trees)).device()
    widths = [*INPUTS.values(), *outputs.values()]
    for _ in range(200):
        fields = {name: edgy(rng, width) for name, width in INPUTS.items()}
        frame = pack(widths, [*fields.values(), *[0] * len(trees)])
        expected = pack(widths, [*fields.values(), *(value_of(tree, fields) for tree in trees)])
        assert device.process(1, frame) == [(0, expected)], fields
