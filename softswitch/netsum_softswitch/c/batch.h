/* Frames that a team runs through a core, with the outcome of running them one by one: first those
 * that thread 0 added, in order, then thread 1's, and so on. The core stays locked throughout. */
#ifndef SS_BATCH_H
#define SS_BATCH_H

#include "team.h"

struct ss_batch;

/* Once for a core, whose program has a footprint. NULL if memory ran out. */
struct ss_batch *ss_batch_new(struct ss_core *core, struct ss_team *team);
void ss_batch_free(struct ss_batch *batch);

/* Every thread begins, adds any frames, and runs. Its sink gets what leaves by its own ports. */
void ss_batch_begin(struct ss_batch *batch, u32 thread, u64 now_ns);
/* Copies the frame. One that finds no memory is lost. */
void ss_batch_add(struct ss_batch *batch, u32 thread, u32 port, const u8 *frame, size_t length);
/* Returns the frames whose ingress this thread ran. */
size_t ss_batch_run(struct ss_batch *batch, u32 thread, struct ss_sink *sink);

#endif
