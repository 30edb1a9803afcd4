/* What the engine asks of the codec, beyond api.h: a run's roots, and its chunks of small values. */
#ifndef CODEC_H
#define CODEC_H

#include "../netsum.h"

/* The roots from the run's first element to its last. */
uint64_t codec_root_count(const ns_run *run);

/* A chunk is small if all its blocks' codes are below the run's mean. */
uint32_t codec_mean_code(const ns_run *run);
bool codec_is_small(const ns_run *run, uint64_t chunk, uint32_t words);

#endif
