"""The pipeline loader's target. An input is a list of edits to p4c's output for tour.p4, since
edited text would hardly ever be JSON. The loader must load the result, or raise ProgramError."""

import json
import random
import struct
import subprocess
from copy import deepcopy
from functools import cache

from fuzz.recording import recording_device
from fuzz.targets import HERE, replay, switch_input, switch_sources, write
from google.protobuf import text_format

from netsum_p4runtime import p4info
from netsum_softswitch import ProgramError
from netsum_softswitch.prebuild import pipeline_library
from netsum_softswitch.translator import translate

EDIT = struct.Struct("!BHH")
"""What to do, where, and with what."""
MOST_EDITS = 6
TEXT = (HERE / "tour.json").read_text()
INFO = text_format.Parse((HERE / "tour.p4info.txtpb").read_text(), p4info.P4Info())

INJECTED = "*/ #error injected"
NUMBERS = (0, 1, -1, 7, 8, 31, 32, 33, 63, 64, 65, 127, 128, 129, 1 << 24, 1 << 32, 1 << 64)
WORDS = (
    "+ - * / % << >> & | ^ ~ == < >= and or not ? valid valid_union sat_cast usat_cast "
    "two_comp_mod size_stack last_stack_index exact lpm ternary optional range crc16 xor16 "
    "identity _jump _jump_if_zero remove_header assign_union assign_header_stack $valid$ payload"
)
ODDITIES = (
    *(None, True, False, 0.5, float("inf"), float("nan"), "", [], {}, [[]], INJECTED, "\ud800"),
    *NUMBERS,
    *map(hex, (*NUMBERS, 1 << 127, 1 << 200)),
    *WORDS.split(),
)


def _places(node, path=()):
    """The path to every value under a node."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield (*path, key)
        yield from _places(node[key], (*path, key))


def _follow(node, path):
    for key in path:
        node = node[key]
    return node


@cache
def _original():
    document = json.loads(TEXT)
    places = list(_places(document))
    kin = {}
    for place in places:
        kin.setdefault(_role(document, place), []).append(place)
    return document, places, kin


def _role(document, place):
    """Values of one role can mostly stand for each other, which keeps a program loadable."""
    value = _follow(document, place)
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        return "operand"
    return type(value), next(key for key in reversed(place) if isinstance(key, str))


def _edit_program(document, how, where, what):
    original, places, kin = _original()
    place = places[where % len(places)]
    parent, key = _follow(document, place[:-1]), place[-1]
    if how == 0:
        del parent[key]
    elif how == 1:
        parent.insert(what % len(parent), deepcopy(parent[key]))
    elif how in (2, 3):
        parent[key] = deepcopy(ODDITIES[what % len(ODDITIES)])
    else:
        donors = places if how == 4 else kin[_role(original, place)]
        parent[key] = deepcopy(_follow(original, donors[what % len(donors)]))


def _fields(message):
    for field, value in message.ListFields():
        yield message, field.name
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(child)


def _edit_info(info, where, what):
    fields = list(_fields(info))
    (message, name), (donor, its) = fields[where % len(fields)], fields[what % len(fields)]
    value = getattr(message, name)
    if isinstance(value, int | str):
        setattr(message, name, getattr(donor, its) if its == name else type(value)(what % 9))
    elif what % 2 and hasattr(value, "append"):
        value.append(value[0])
    else:
        message.ClearField(name)


def edited(data):
    document, info = json.loads(TEXT), deepcopy(INFO)
    for at in range(min(len(data) // EDIT.size, MOST_EDITS)):
        how, where, what = EDIT.unpack_from(data, at * EDIT.size)
        try:
            if how % 8 == 7:
                _edit_info(info, where, what)
            else:
                _edit_program(document, how % 8, where, what)
        except (AttributeError, LookupError, TypeError, ZeroDivisionError):
            pass  # An earlier edit took the place away, or it is not of the kind for this one.
    return info, json.dumps(document).encode()


def load(data):
    """The edited program and its first commands, or None if it is refused."""
    info, program = edited(data)
    try:
        device = recording_device(info, program)
    except ProgramError:
        return None
    source = translate(program).source
    assert INJECTED not in source, "the program's text reached the C"
    return program, device.core.commands


def check_syntax(program, folder):
    write(pipeline_library(program).sources, folder)
    subprocess.run(["cc", "-std=c11", "-w", "-fsyntax-only", "pipeline.c"], cwd=folder, check=True)


def run(loaded, folder):
    """Compiles what load gave, and sends it frames of every length, under the sanitizers."""
    draw = random.Random(0)
    frames = [(n % 3, draw.randbytes(n % 80)) for n in range(800)]
    replay(switch_sources(*loaded), [switch_input(*frames)], folder)
