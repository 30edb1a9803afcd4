/* Whether to leave chunks out, which ones, and what a result then means.
 *
 * Only the sender decides, and only once, so to the rest of the protocol an empty contribution is
 * a chunk of zeros. ../README.md says how a rank finds that leaving out pays. */
#include "bounded.h"

#include "../codec/codec.h"

/* Of a batch: what a trial leaves out, and the most that any rank does. */
enum { TRIAL = BATCH / 16, MOST = BATCH / 2 };
/* Each step of confidence doubles the trial. The last outlasts one bad verdict. */
enum { MOST_CONFIDENCE = 5 };
/* In verdicts, between trials that fail. */
enum { LONGEST_PAUSE = 128 };
/* One stall of a host outweighs a batch's waits, so each verdict of a trial hands some on to the next. */
enum { KEPT_QUARTERS = 3 };

static uint64_t quota(const ns_engine *e, const ns_run *run, uint32_t count)
{
    uint32_t confidence = e->omission.confidence;
    uint32_t wanted = confidence ? MIN(TRIAL << (confidence - 1), MOST) * count : 0;
    uint64_t allowed = run->allowance * (run->sent + count) / run->chunks - run->omitted;
    return MIN(MIN((wanted + BATCH - 1) / BATCH, count / 2), allowed);
}

/* The smallest chunks of the batch. Ranks take turns to keep a chunk whatever its size, so no sum
 * is empty. Chunks of one size are taken in a scattered order, which changes with each call. */
static void choose(ns_engine *e, const ns_run *run, uint64_t position)
{
    uint32_t count = (uint32_t)MIN(BATCH, run->chunks - run->sent), sizes[BATCH];
    uint64_t most = quota(e, run, count);
    memset(e->omission.chosen, 0, BATCH);
    for (uint32_t i = 0; most && i < count; i++) {
        uint32_t size = codec_chunk_size(run, run->sent + i, e->config.words);
        bool kept = (position + i) % e->config.ranks == e->config.rank;
        sizes[i] = kept ? UINT32_MAX : size * BATCH + (mix((uint32_t)position) + 79 * i) % BATCH;
    }
    for (uint32_t i = 0; most && i < count; i++) {
        uint32_t smaller = 0;
        for (uint32_t j = 0; j < count; j++)
            smaller += sizes[j] < sizes[i];
        e->omission.chosen[i] = smaller < most && sizes[i] != UINT32_MAX;
    }
}

bool bounded_leaves_out(ns_engine *e, ns_run *run, uint64_t position)
{
    if (run->sent % BATCH == 0)
        choose(e, run, position);
    bool chosen = e->omission.chosen[run->sent % BATCH];
    run->omitted += chosen;
    return chosen;
}

void bounded_sign(const ns_engine *e, const ns_run *run, uint32_t *words)
{
    words[e->config.words - run->tally + e->config.rank / 32] = bit(e->config.rank % 32);
}

void bounded_deliver(ns_engine *e, const sent_chunk *f, const uint32_t *words)
{
    const uint32_t *tally = words + e->config.words - f->run->tally, ranks = e->config.ranks;
    ns_run arrived = *f->run;
    for (uint32_t first = 0; first < ranks; first += 32) {
        uint32_t missing = first_bits(MIN(ranks - first, 32)) & ~tally[first / 32];
        for (; missing; missing &= missing - 1) {
            e->counters.left_out[first + lowest(missing)]++;
            arrived.absent++;
        }
    }
    e->counters.contributions += ranks;
    f->run->left_out += (uint64_t)arrived.absent;
    if (arrived.divisor > 1)
        arrived.divisor = MAX(1, arrived.divisor * ((int32_t)ranks - arrived.absent) / (int32_t)ranks);
    ns_decode(&arrived, f->chunk, e->config.words, words);
}

static void judge(omission *o, uint32_t ranks)
{
    bool late = 2 * o->came_last * ranks >= 3 * o->full.count;
    int64_t pace = (o->full.time + o->empty.time) / (o->full.count + o->empty.count);
    if (!o->confidence) {
        o->pause = 2 * pace > 3 * o->pace ? 0 : o->pause - !!o->pause;
        o->confidence = late && !o->pause;
    } else if (late && 4 * o->empty.time * o->full.count < 3 * o->full.time * o->empty.count) {
        o->confidence = MIN(o->confidence + 1, MOST_CONFIDENCE);
        o->next_pause = o->confidence == MOST_CONFIDENCE ? 0 : o->next_pause;
    } else if (o->confidence == MOST_CONFIDENCE) {
        o->confidence--;
    } else if (!(o->confidence -= MIN(o->confidence, 2))) {
        o->pause = o->next_pause = MIN(2 * o->next_pause + 1, LONGEST_PAUSE);
        o->pace = pace;
    }
}

static void fade(omission *o, int64_t quarters)
{
    o->full = (waits){o->full.count * quarters / 4, o->full.time * quarters / 4};
    o->empty = (waits){o->empty.count * quarters / 4, o->empty.time * quarters / 4};
    o->came_last = o->came_last * quarters / 4;
    o->new_results = o->new_empty = 0;
}

void bounded_observe(ns_engine *e, uint64_t position)
{
    omission *o = &e->omission;
    const sent_chunk *f = sent_chunk_of(e, position);
    uint64_t previous = o->previous_at;
    /* The wait for a chunk that was repaired, or sent after the last result, is not its link's. */
    o->previous_at = f->probes ? 0 : f->tallied_at;
    if (!o->previous_at || f->sent_at >= previous)
        return;
    int64_t wait = (int64_t)(f->tallied_at - previous), most = (int64_t)rtt_current(&e->rtt);
    waits *kind = f->empty ? &o->empty : &o->full;
    kind->time += MAX(-most, MIN(wait, most));
    kind->count++;
    o->came_last += !f->empty && e->results[ring_index(e, position)].last_rank == e->config.rank;
    o->new_empty += f->empty;
    if (++o->new_results < BATCH)
        return;
    /* With no allowance there may be no empty ones for a long time, and the sums must not grow. */
    bool few = o->confidence && o->new_empty < TRIAL;
    if (few && o->new_results < LONGEST_PAUSE * BATCH)
        return;
    bool in_trial = o->confidence;
    judge(o, e->config.ranks);
    fade(o, in_trial && o->confidence ? KEPT_QUARTERS : 0);
}
