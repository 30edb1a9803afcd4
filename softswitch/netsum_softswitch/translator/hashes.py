"""C for hashes and checksums."""

from itertools import groupby

from netsum_softswitch.errors import UnsupportedError
from netsum_softswitch.translator.arithmetic import assign, literal, truth
from netsum_softswitch.translator.document import Json, named, number, ones, width_of
from netsum_softswitch.translator.expressions import Node, Scope, write_bits
from netsum_softswitch.translator.headers import Headers

HASH: Node = ("bits", "hash", 64)
_ALGORITHMS = ("csum16", "crc16", "crc32", "identity", "xor16")


class Hashes:
    """A writer of C for a program's hashes and checksums."""

    def __init__(self, document: Json, headers: Headers) -> None:
        self._headers = headers
        self._calculations = {spec["name"]: spec for spec in document.get("calculations", ())}
        self._checksums = document.get("checksums", ())

    def compute(self, name: Json, use: str) -> str:
        """A block that sets HASH to the named calculation, and then runs the statement use."""
        spec = named(self._calculations, name, "calculation")
        if spec["algo"] not in _ALGORITHMS:
            raise UnsupportedError(f"the hash algorithm {spec['algo']}")
        pieces = [self._piece(item) for item in spec["input"] if item["type"] != "payload"]
        size = sum(width for _, width, _ in pieces) // 8 + 1
        lines = [f"{{ u8 input[{size}] = {{0}}; size_t bit = 0;"]
        for present, group in groupby(pieces, lambda piece: piece[0]):
            lines.append(f"if ({present}) {{")
            lines += [f"{write_bits('input', 'bit', w, code)} bit += {w};" for _, w, code in group]
            lines.append("}")
        rest = "packet->rest_length" if len(pieces) < len(spec["input"]) else "0"
        lines.append(
            f"u64 hash = ss_{spec['algo']}"
            f"((struct ss_input){{input, (bit + 7) / 8, packet->rest, {rest}}});"
        )
        return "\n".join([*lines, use, "}"])

    def _piece(self, item: Json) -> tuple[str, int, str]:
        """When an input counts, its width and its value. BMv2 leaves out invalid headers."""
        if item["type"] == "hexstr":
            width = width_of(item["bitwidth"], "a hash input")
            return "1", width, literal(number(item["value"]) & ones(width), width)
        if item["type"] != "field":
            raise UnsupportedError(f"hash inputs of type {item['type']}")
        field = self._headers.field(item["value"])
        return self._present(item["value"]), field.width, field.code

    def _present(self, path: Json) -> str:
        header = self._headers.by_name[path[0]]
        return "1" if header.metadata else header.valid.code

    def checksums(self, stage: str) -> list[str]:
        """The checksums of one stage: "verify" or "update"."""
        lines = []
        for spec in self._checksums:
            if spec["type"] != "generic":
                raise UnsupportedError(f"checksums of type {spec['type']}")
            if not spec.get(stage, True):
                continue
            target = self._headers.field(spec["target"])
            condition = spec.get("if_cond")
            wanted = truth(Scope(self._headers).tree(condition)) if condition else "1"
            use = assign(target, HASH)
            if stage == "verify":
                wanted += f" && {self._present(spec['target'])}"
                use = f"{self._headers.standard('checksum_error').code} |= hash != {target.code};"
            lines.append(f"if ({wanted}) {self.compute(spec['calculation'], use)}")
        return lines
