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
/* Writes a packet with its check. words is NULL for none. */
size_t packet_write(const ns_engine *e, header h, const uint32_t *words, uint8_t *packet);
/* Reads a packet's words into scratch, and says whether its check holds. payload may be NULL. */
bool packet_read(ns_engine *e, const header *h, const uint8_t *payload);

#endif
