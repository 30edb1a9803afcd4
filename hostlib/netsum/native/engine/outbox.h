/* The outbox: a queue of the packets to send, other than new chunks and heartbeats. */
#ifndef OUTBOX_H
#define OUTBOX_H

#include "state.h"

/* A full queue drops the entry, as a link might drop the packet. */
void outbox_add(ns_engine *e, outbox_entry entry);
/* Adds an entry for each member in the bitmap of targets. */
void outbox_add_each(ns_engine *e, uint32_t targets, uint8_t kind, int level, uint64_t position);
/* Adds a flush of the chunk's slot, to its reducer. */
void outbox_add_flush(ns_engine *e, int level, uint64_t position);
/* Takes the oldest entry. There must be one. */
outbox_entry outbox_take(ns_engine *e);

#endif
