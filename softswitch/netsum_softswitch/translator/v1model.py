"""Joins the parts into the functions of struct ss_pipeline, as simple_switch orders them.

Fields are C locals, so the compiler keeps them in registers and drops those nobody reads. Ingress
saves in struct headers only what egress mentions, and only for a packet that is not dropped. Egress
never changes that struct, so every replica of a packet starts from the same one.
"""

import re
from collections.abc import Iterable

from netsum_softswitch.errors import UnsupportedError
from netsum_softswitch.translator import header_ops
from netsum_softswitch.translator.actions import DROP_PORT, Actions
from netsum_softswitch.translator.arithmetic import assign
from netsum_softswitch.translator.control import Control
from netsum_softswitch.translator.document import Json
from netsum_softswitch.translator.footprint import Footprint, IndivisibleError
from netsum_softswitch.translator.hashes import Hashes
from netsum_softswitch.translator.headers import Field, Headers, unsigned_type
from netsum_softswitch.translator.matching import shape
from netsum_softswitch.translator.memory import StateLayout
from netsum_softswitch.translator.parser import Parser
from netsum_softswitch.translator.tables import Table

_SOURCE = """\
#include "generated.h"

struct state {{
{state}
_Alignas(64) u8 end;
}};
_Static_assert(sizeof(struct state) == {state_size}, "the control plane knows this layout");

struct headers {{
{saved}
u8 end;
}};

SS_CLONES static bool ingress(void *restrict memory, void *restrict counts,
                              const struct ss_table *restrict tables,
                              struct ss_packet *restrict packet, void *restrict headers,
                              const u8 *restrict frame) {{
struct state *state = memory, *counters = counts;
struct headers *saved = headers;
bool exiting = false;
size_t at = 0;
{ingress}
return true;
}}

SS_CLONES static ptrdiff_t egress(void *restrict memory, void *restrict counts,
                                  const struct ss_table *restrict tables,
                                  const struct ss_packet *restrict packet,
                                  const void *restrict headers,
                                  const struct ss_departure *restrict departure,
                                  u8 *restrict out) {{
struct state *state = memory, *counters = counts;
const struct headers *saved = headers;
bool exiting = false;
size_t at = 0;
{egress}
if (packet->rest_length) memcpy(out + at, packet->rest, packet->rest_length);
return at + packet->rest_length;
}}

{footprint}
const struct ss_pipeline *ss_pipeline(void) {{
static const struct ss_shape shapes[] = {{{shapes}}};
static const struct ss_pipeline pipeline = {{
    sizeof(struct state), sizeof(struct headers), {emitted}, {tables}, shapes, ingress, egress,
    {division}}};
return &pipeline;
}}
"""

_FOOTPRINT = """\
#define ss_swap_words(...)
static void footprint(const struct ss_table *restrict tables,
                      const struct ss_packet *restrict packet, const u8 *restrict frame,
                      struct ss_footprint *restrict found) {{
bool exiting = false;
size_t at = 0;
{body}
}}
"""


class V1Model:
    """A writer of C for the v1model architecture's whole pipeline."""

    def __init__(
        self, document: Json, headers: Headers, memory: StateLayout, tables: dict[str, Table]
    ) -> None:
        controls = {spec["name"]: spec for spec in document["pipelines"]}
        if set(controls) != {"ingress", "egress"} or len(document["deparsers"]) != 1:
            raise UnsupportedError("architectures other than v1model")
        if document["deparsers"][0].get("primitives"):
            raise UnsupportedError("statements other than emit in the deparser")
        self._headers = headers
        self._memory = memory
        self._tables = tables
        self._hashes = Hashes(document, headers)
        actions = Actions(headers, memory, self._hashes)
        self._parser = Parser(document, headers, actions).code()
        graphs = {name: Control(spec, tables, headers) for name, spec in controls.items()}
        self._controls = {name: graph.code(actions) for name, graph in graphs.items()}
        self._footprint = Footprint(graphs["ingress"], headers, memory)
        self._emitted = [headers.header(name) for name in document["deparsers"][0]["order"]]

    def source(self) -> str:
        egress = self._egress()
        kept = self._mentioned(egress)
        ingress = "\n".join([self._ingress(), *(f"saved->{f.code} = {f.code};" for f in kept)])
        saved = [f"{unsigned_type(f.width)} {f.code};" for f in kept]
        opening = _declare(self._mentioned(ingress), "0")
        reopening = _declare(kept, "saved->{}")
        for array in self._headers.arrays:
            name = array.code
            saved.append(f"_Alignas(64) u32 {name}[{array.length}];")
            opening.append(f"u32 *{name} = saved->{name};")
            if re.search(rf"\b{name}\[[^]]*\] = ", egress):
                copy = f"memcpy({name}, saved->{name}, sizeof {name});"
                reopening.append(f"u32 {name}[{array.length}]; {copy}")
            else:
                reopening.append(f"const u32 *{name} = saved->{name};")
        footprint = self._footprint_function()
        rows = f"{self._footprint.rows}, {self._footprint.wide_rows}"
        return _SOURCE.format(
            footprint=footprint,
            division=f"{'footprint' if footprint else 'NULL'}, {rows}",
            state="\n".join(block.members() for block in self._memory.blocks),
            state_size=self._memory.size + 64,
            saved="\n".join(saved),
            ingress="\n".join([*opening, ingress]),
            egress="\n".join([*reopening, egress]),
            shapes=", ".join([*map(shape, self._tables.values()), "{0}"]),
            emitted=sum(header.size for header in self._emitted),
            tables=len(self._tables),
        )

    def _footprint_function(self) -> str:
        """Empty for a program that only one thread can run."""
        parser_needs_more = re.search(r"\b(state->|counters->|a\d+\[)", self._parser)
        if parser_needs_more or "state->" in self._controls["egress"]:
            return ""
        try:
            body = "\n".join([*self._arrival(), self._parser, self._footprint.code()])
        except IndivisibleError:
            return ""
        return _FOOTPRINT.format(body="\n".join([*_declare(self._mentioned(body), "0"), body]))

    def _arrival(self) -> list[str]:
        return [
            *(f"{h.valid.code} = 1;" for h in self._headers.by_name.values() if h.metadata),
            *self._set_standard(
                ingress_port="packet->ingress_port",
                packet_length="packet->length",
                ingress_global_timestamp="packet->arrived",
            ),
            f"{self._headers.length.code} = packet->length;",
        ]

    def _mentioned(self, code: str) -> list[Field]:
        names = set(re.findall(r"\bf\d+\b", code))
        return [field for field in self._headers.scalars if field.code in names]

    def _set_standard(self, **values: str) -> list[str]:
        standard = self._headers.standard
        return [assign(standard(name), ("bits", code, 64)) for name, code in values.items()]

    def _ingress(self) -> str:
        headers = self._headers
        port, group, priority = (
            headers.standard(name).code for name in ("egress_spec", "mcast_grp", "priority")
        )
        # An invalid header reads as zeros. Its arrays are cleared only if nothing filled them,
        # unless the parser itself may look at them or at the header's validity.
        early, late = [], []
        for array, header in headers.arrays.items():
            if re.search(rf"\b{array.code}\[|\b{header.valid.code} = 0", self._parser):
                early.append(header_ops.zero(array))
            else:
                late.append(f"if (!{header.valid.code}) {header_ops.zero(array)}")
        lines = [
            *self._arrival(),
            *early,
            self._parser,
            *late,
            "packet->rest = frame + at; packet->rest_length = packet->length - at;",
            *self._hashes.checksums("verify"),
            self._controls["ingress"],
            f"if (!{group} && {port} == {DROP_PORT}) return false;",
            f"packet->port = {port}; packet->group = {group}; packet->priority = {priority};",
        ]
        return "\n".join(lines)

    def _egress(self) -> str:
        standard = self._headers.standard
        lines = [
            *self._set_standard(
                egress_port="departure->port",
                egress_spec="0",
                instance_type="(packet->group ? SS_REPLICATION : 0)",
                egress_rid=f"(packet->group ? departure->instance : {standard('egress_rid').code})",
                packet_length=self._headers.length.code,
                enq_timestamp="packet->arrived",
                enq_qdepth="departure->depth_on_entry",
                deq_timedelta="(departure->now - packet->arrived)",
                deq_qdepth="departure->depth_on_exit",
                egress_global_timestamp="departure->now",
            ),
            self._controls["egress"],
            f"if ({standard('egress_spec').code} == {DROP_PORT}) return -1;",
            *self._hashes.checksums("update"),
            *map(header_ops.emit, self._emitted),
        ]
        return "\n".join(lines)


def _declare(fields: Iterable[Field], value: str) -> list[str]:
    return [f"{unsigned_type(f.width)} {f.code} = {value.format(f.code)};" for f in fields]
