/* What the engine asks of the codec, beyond api.h: which chunks hold only small values. */
#ifndef CODEC_H
#define CODEC_H

#include "../netsum.h"

/* A chunk is small if all its blocks' codes are below the run's mean. */
uint32_t codec_mean_code(const ns_run *run);
bool codec_is_small(const ns_run *run, uint64_t chunk, uint32_t words);

#endif
