/* The pools that a rank holds, its paths to their switches, and the dealing of lanes.
 *
 * The latest pool says which switches exist. The agreed one, which may be older, has the shares. */
#include "pool.h"

/* Smooth weighted round robin: over any stretch of lanes, each switch is within one of its share. */
void ns_deal_lanes(const ns_pool *p, uint8_t *lanes)
{
    int64_t credit[NS_MAX_SWITCHES] = {0}, total = 0;
    for (uint32_t i = 0; i < p->count; i++)
        total += p->switches[i].share;
    for (uint32_t lane = 0; lane < NS_POOL_LANES; lane++) {
        uint32_t richest = 0;
        for (uint32_t i = 0; i < p->count; i++) {
            credit[i] += total ? p->switches[i].share : 1;
            richest = credit[i] > credit[richest] ? i : richest;
        }
        credit[richest] -= total ? total : p->count;
        lanes[lane] = (uint8_t)richest;
    }
}

uint8_t pool_find(const ns_engine *e, uint32_t id)
{
    for (uint8_t i = 0; id && i < NS_MAX_SWITCHES; i++)
        if (e->pool.paths[i].to.id == id)
            return i;
    return NO_PATH;
}

/* Those of a pool's switches that can take over from the others. Returns their shares' sum. */
static uint64_t keep_usable(const ns_engine *e, const ns_pool *all, ns_pool *kept)
{
    uint64_t total = kept->count = 0;
    for (const ns_switch *s = all->switches; s < all->switches + all->count; s++) {
        if (is_usable(&e->pool.paths[pool_find(e, s->id)])) {
            kept->switches[kept->count++] = *s;
            total += s->share;
        }
    }
    return total;
}

static void deal_paths(const ns_engine *e, const ns_pool *among, uint8_t *lanes)
{
    uint8_t paths[NS_MAX_SWITCHES];
    for (uint32_t i = 0; i < among->count; i++)
        paths[i] = pool_find(e, among->switches[i].id);
    ns_deal_lanes(among, lanes);
    for (uint32_t lane = 0; lane < NS_POOL_LANES; lane++)
        lanes[lane] = paths[lanes[lane]];
}

/* Only the lanes of unusable switches move, so ranks that differ about one still meet on the rest. */
void pool_deal(ns_engine *e)
{
    pool *p = &e->pool;
    ns_pool others;
    if (!keep_usable(e, &p->agreed, &others))
        keep_usable(e, &p->held[0], &others);
    uint8_t substitutes[NS_POOL_LANES];
    deal_paths(e, others.count ? &others : &p->held[0], substitutes);
    deal_paths(e, &p->agreed, p->lanes);
    for (uint32_t i = 0; i < NS_MAX_SWITCHES; i++)
        p->paths[i].lanes = 0;
    p->loaded = 0;
    for (uint32_t lane = 0, taken = 0; lane < NS_POOL_LANES; lane++) {
        if (!is_usable(&p->paths[p->lanes[lane]]))
            p->lanes[lane] = substitutes[taken++];
        p->loaded += !p->paths[p->lanes[lane]].lanes++;
    }
    congestion_set_paths(&e->congestion, p->loaded, p->agreed.stripe);
}

static bool lists(const ns_pool *p, uint32_t count, uint32_t id)
{
    for (uint32_t i = 0; i < count; i++)
        if (p->switches[i].id == id)
            return true;
    return false;
}

static bool is_valid(const ns_pool *p)
{
    bool valid = p->stripe && p->count && p->count <= NS_MAX_SWITCHES;
    for (uint32_t i = 0; valid && i < p->count; i++)
        valid = p->switches[i].id && !lists(p, i, p->switches[i].id);
    return valid;
}

static void close_unlisted(ns_engine *e, const ns_pool *latest)
{
    path *paths = e->pool.paths;
    for (uint32_t i = 0; i < NS_MAX_SWITCHES; i++)
        if (!lists(latest, latest->count, paths[i].to.id))
            paths[i] = (path){0};
    for (uint64_t position = e->base; position < e->next; position++) {
        sent_chunk *f = sent_chunk_of(e, position);
        f->path = paths[f->path].to.id ? f->path : NO_PATH;
    }
}

static void open_listed(ns_engine *e, const ns_pool *latest)
{
    path *paths = e->pool.paths;
    for (const ns_switch *s = latest->switches; s < latest->switches + latest->count; s++) {
        uint8_t index = pool_find(e, s->id);
        if (index == NO_PATH) {
            for (index = 0; paths[index].to.id; index++)
                ;
            paths[index].least_ping = NEVER;
            /* It is timed before any chunk fills its queue. */
            e->pool.hails_due |= (uint64_t)(latest->count > 1) << index;
        }
        paths[index].to = *s;
    }
}

bool pool_hold(ns_engine *e, const ns_pool *latest)
{
    pool *p = &e->pool;
    if (!is_valid(latest))
        return false;
    if (!p->agreed.version) {
        p->agreed = *latest;
        p->paths[0] = (path){0};
    }
    if (latest->version != p->held[0].version)
        memmove(p->held + 1, p->held, sizeof p->held - sizeof *p->held);
    p->held[0] = *latest;
    close_unlisted(e, latest);
    open_listed(e, latest);
    pool_deal(e);
    return true;
}

void pool_start(ns_engine *e)
{
    pool_hold(e, &(ns_pool){.stripe = 1, .count = 1, .switches = {{.id = 1}}});
    /* Ranks start at different switches, so together they soon visit all. */
    e->pool.pings = e->pool.bursts = e->pool.beats[0] = e->config.rank;
    e->pool.watch_at = NEVER;
    e->pool.beat_path = NO_PATH;
}

/* A rank that no longer holds the version takes its latest. Some chunks then need their reducers,
 * until the next opening. */
void pool_agree(ns_engine *e, uint32_t version)
{
    pool *p = &e->pool;
    const ns_pool *found = &p->held[0];
    for (int i = HELD_POOLS; i--;)
        found = p->held[i].version == version ? &p->held[i] : found;
    p->agreed = *found;
    p->agreed.version = version;
    pool_deal(e);
}

uint8_t pool_path(const ns_engine *e, uint64_t position)
{
    uint8_t taken = sent_chunk_of(e, position)->path;
    bool sent = position < e->next && e->next - position <= e->config.ring;
    return sent && is_usable(&e->pool.paths[taken]) ? taken : pool_lane(e, position);
}

/* A path may have been busy whenever it was timed, so another's time can stand for its own. The
 * quickest cannot, since it may never leave this host. */
uint64_t pool_idle_time(const ns_engine *e, const path *p)
{
    uint64_t first = NEVER, second = NEVER;
    for (const path *each = e->pool.paths; each < e->pool.paths + NS_MAX_SWITCHES; each++) {
        if (each->to.id) {
            second = MIN(second, MAX(first, each->least_ping));
            first = MIN(first, each->least_ping);
        }
    }
    return MIN(p->least_ping, second);
}

uint8_t pool_rotate(const ns_engine *e, uint32_t *turn)
{
    const ns_pool *latest = &e->pool.held[0];
    uint8_t index = NO_PATH;
    for (uint32_t tries = 0; tries <= 2 * latest->count; tries++) {
        index = pool_find(e, latest->switches[(*turn)++ % latest->count].id);
        const path *p = &e->pool.paths[index];
        if (is_usable(p) && (!p->unanswered || tries >= latest->count))
            break;
    }
    return index;
}

uint32_t ns_engine_pool_version(const ns_engine *e)
{
    return e->pool.held[0].version;
}

const ns_switch *ns_engine_destination(const ns_engine *e)
{
    return &e->pool.paths[e->pool.destination].to;
}

static bool has_address(const ns_pool *p, uint32_t ip, uint32_t udp_port)
{
    for (const ns_switch *s = p->switches; s < p->switches + p->count; s++)
        if (!s->udp_port || (s->ip == ip && s->udp_port == udp_port))
            return true;
    return false;
}

/* A peer that never gets the latest pool still answers by the switches of the agreed one. */
int ns_engine_knows(const ns_engine *e, uint32_t ip, uint32_t udp_port)
{
    return has_address(&e->pool.held[0], ip, udp_port) || has_address(&e->pool.agreed, ip, udp_port);
}

uint32_t ns_engine_switches(const ns_engine *e, ns_switch_counters *out)
{
    const ns_pool *latest = &e->pool.held[0];
    for (uint32_t i = 0; i < latest->count; i++) {
        const path *p = &e->pool.paths[pool_find(e, latest->switches[i].id)];
        out[i] = (ns_switch_counters){.id = p->to.id, .silent = is_silent_path(p),
                                      .chunks = p->chunks, .pings = p->pings,
                                      .ping_time = p->ping_time, .lost = p->lost,
                                      .bursts = p->bursts, .burst_rates = p->burst_rates,
                                      .burst_bytes = p->burst_bytes,
                                      .lost_in_runs = p->lost_in_runs,
                                      .least_ping = p->least_ping == NEVER ? 0 : p->least_ping};
    }
    return latest->count;
}
