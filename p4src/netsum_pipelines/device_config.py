"""A compiled Tofino program, in the form that open-p4studio's P4Runtime server loads."""

import json
import struct

from google.protobuf import text_format

from netsum_p4runtime import p4info
from netsum_pipelines.compile import CompileError

_NAME = b"netsum"
"""The server first tries the bytes as a protobuf, and none can begin with a length below 8."""


def pack(binary: bytes, context: bytes) -> bytes:
    """The program's name, the binary, context.json and the pipeline's name, each after its length.

    The driver always reads the fourth length. Zero tells it that no BF Runtime file follows.
    """
    return b"".join(struct.pack("<I", len(part)) + part for part in (_NAME, binary, context, b""))


def check(info_text: str, context: bytes) -> None:
    """Raises CompileError unless the P4Info and context.json lay each table's key out alike.

    The server packs a key by the one, and the driver unpacks it by the other. They part ways over a
    slice, which the driver takes at the width of its whole field, and neither notices.
    """
    tables = {table["name"]: table for table in json.loads(context)["tables"]}
    for table in text_format.Parse(info_text, p4info.P4Info(), allow_unknown_field=True).tables:
        name = table.preamble.name
        if name not in tables:
            raise CompileError(f"the P4Info has a table `{name}` that the compiler did not place")
        keys = sorted(tables[name]["match_key_fields"], key=lambda key: key["position"])
        unpacked = [(key["name"], key["bit_width_full"]) for key in keys]
        packed = [(field.name, field.bitwidth) for field in table.match_fields]
        if packed != unpacked:
            raise CompileError(
                f"P4Runtime cannot write `{name}`: its key is {packed} in the P4Info, and "
                f"{unpacked} to the driver. Match on whole fields, as shared/keys.p4 does"
            )
