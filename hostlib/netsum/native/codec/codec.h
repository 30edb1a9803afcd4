/* What the engine asks of the codec, beyond api.h: a run's roots, and the size of a chunk's values. */
#ifndef CODEC_H
#define CODEC_H

#include "../netsum.h"

/* The roots from the run's first element to its last. */
uint64_t codec_root_count(const ns_run *run);

/* The mean code of a chunk's elements, in sixteenths. It is 0 in a raw run. */
uint32_t codec_chunk_size(const ns_run *run, uint64_t chunk, uint32_t words);

#endif
