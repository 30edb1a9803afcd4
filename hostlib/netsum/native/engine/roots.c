/* Which chunks have a root, and the order that lets several sources send at once. */
#include "roots.h"

#include "../codec/codec.h"
#include "baselines/servers.h"

/* Every source has a turn within this many chunks, which even a small window holds. */
enum { ROUND = 32 };

/* A source's downlink is spared its own chunks. It gains only if it has other sources' to carry
 * meanwhile, so the run is cut into a part for each source, and the parts take turns. */
uint64_t ns_chunk_in_turn(const ns_run *run, uint64_t turn)
{
    if (run->route != NS_FROM_SOURCE)
        return turn;
    uint64_t parts = codec_root_count(run), least = run->chunks / parts, longer = run->chunks % parts;
    uint64_t part = turn - parts * least, offset = least;
    if (turn < parts * least) {
        uint64_t stripe = MAX(1, ROUND / parts), before = turn / (parts * stripe) * stripe;
        uint64_t length = MIN(stripe, least - before), within = turn - parts * before;
        part = within / length;
        offset = before + within % length;
    }
    return part * least + MIN(part, longer) + offset;
}

void roots_assign(const ns_engine *e, sent_chunk *f)
{
    /* Over racks, rack_aux has no room for the root. A lone rank's empty result means zeros. Every
     * rank must see a tally. */
    if (f->run->route == NS_TO_ALL || f->run->tally || e->top || has_servers(e) ||
        e->config.ranks == 1)
        return;
    int root = ns_chunk_root(f->run, f->chunk, e->config.words);
    if (root < 0 || (uint32_t)root >= e->config.ranks)
        return;
    f->route = f->run->route == NS_TO_OWNER ? FLAG_OWNED : FLAG_SOURCED;
    f->root = (uint8_t)root;
}
