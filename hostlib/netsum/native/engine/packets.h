/* Packets with their checks: writing one, and reading one's words. */
#ifndef PACKETS_H
#define PACKETS_H

#include "state.h"

static inline header packet_header(const ns_engine *e, uint8_t kind, int level, uint8_t target,
                                   uint64_t position)
{
    return (header){.version = VERSION, .kind = kind, .group = (uint16_t)e->config.group,
                    .epoch = (uint8_t)e->config.epoch, .target = target,
                    .seq = seq_of(e, position), .source = (uint8_t)e->nodes[0].me,
                    .global_rank = e->top ? (uint16_t)e->config.rank : 0,
                    .level = (uint8_t)level};
}
/* A maximum has a kind of its own, so that a switch that takes none never sums it. */
static inline uint8_t contribution_kind(uint8_t op)
{
    return op == OP_SUM ? KIND_CONTRIBUTION : KIND_MAXIMUM;
}
/* Writes a packet with its check. words is NULL for none. */
size_t packet_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet);
size_t packet_write_receipt(const ns_engine *e, header h, uint8_t *packet);
/* Reads a packet's words into scratch, and says whether its check holds. payload may be NULL. */
bool packet_read(ns_engine *e, const header *h, const uint8_t *payload);
/* Whether the check of a result that came without its words holds for those in scratch. */
bool packet_matches_scratch(ns_engine *e, const header *h);
/* Whether a receipt's header check holds. */
bool packet_read_receipt(ns_engine *e, const header *h);

#endif
