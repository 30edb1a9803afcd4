/* Frames through a translated program and the switch's core. The input is frames, each after its port
 * (1 byte) and its length (2 bytes).
 *
 * setup.h holds the commands that fill the tables. With netsum's program it also says where the drop
 * counters are, and then frames that the protocol calls malformed or foreign must be counted there,
 * and send nothing. */
#include <stdlib.h>
#include <sys/mman.h>

#include "core_private.h" /* resetting a core is far quicker than making one */
#include "input.h"
#include "setup.h"

enum { SHAPED_PORT = 1, STEP_NS = 1000 };

const struct ss_pipeline *ss_pipeline(void);

typedef struct {
    struct ss_sink sink;
    u8 *room;
    size_t size, sent;
} outlet;

static u8 *reserve(struct ss_sink *sink, u32 port, size_t size)
{
    (void)port;
    outlet *out = (outlet *)sink;
    return out->room = malloc(out->size = size);
}

static void commit(struct ss_sink *sink, u32 port, ptrdiff_t length)
{
    (void)port;
    outlet *out = (outlet *)sink;
    REQUIRE(length >= -1 && length <= (ptrdiff_t)out->size);
    out->sent++;
    free(out->room);
}

#ifdef DROPS_AT
enum { ACCEPTABLE, MALFORMED, FOREIGN };
enum { IP = 14, UDP = 34, NETSUM = 42, PAYLOAD = 74, ECHO = 8, SWEEP = 10 };

static u32 field(const u8 *frame, size_t at, int bytes)
{
    return take(&(input){frame + at, (size_t)bytes}, bytes);
}

/* After docs/protocol.md. Whatever is in doubt passes for acceptable. */
static int verdict(u32 port, const u8 *frame, size_t length)
{
    if (length < IP || field(frame, 0, 4) != SWITCH_MAC_PREFIX)
        return ACCEPTABLE;
    if (length < PAYLOAD || field(frame, 12, 2) != 0x0800 || frame[IP] != 0x45 ||
        field(frame, IP + 6, 2) & 0x3fff || frame[IP + 9] != 17 ||
        field(frame, UDP + 2, 2) != UDP_PORT)
        return MALFORMED;
    u32 words_bytes = field(frame, UDP + 4, 2) - (PAYLOAD - UDP), kind = frame[NETSUM + 1];
    if (frame[NETSUM] != 1 || kind < 1 || kind > 15 || (words_bytes && words_bytes != 4 * WORDS) ||
        length < PAYLOAD + words_bytes)
        return MALFORMED;
    if (kind == ECHO && frame[NETSUM + 7] == 255)
        return FOREIGN;
    if (kind == ECHO || port >= HOST_PORTS)
        return ACCEPTABLE;
    u32 group = field(frame, NETSUM + 4, 2);
    bool member = group >= 1 && group <= LAST_GROUP && frame[NETSUM + 6] == EPOCH &&
                  frame[NETSUM + 24] == port && frame[IP + 15] == port + 1;
    return member && kind != SWEEP ? ACCEPTABLE : FOREIGN;
}

static u64 drops(struct ss_core *core, int reason)
{
    u64 packets;
    ss_core_peek(core, DROPS_AT + reason * DROPS_STRIDE, 0, 1, sizeof packets, (u8 *)&packets);
    return packets;
}
#endif

static void process(struct ss_core *core, u32 port, const u8 *frame, size_t length, u64 now_ns,
                    outlet *out)
{
#ifdef DROPS_AT
    int reason = verdict(port, frame, length);
    u64 dropped = drops(core, reason), sent = out->sent;
#endif
    ss_core_process(core, port, frame, length, now_ns, &out->sink);
#ifdef DROPS_AT
    REQUIRE(reason == ACCEPTABLE || (drops(core, reason) == dropped + 1 && out->sent == sent));
#endif
}

static struct ss_core *fresh_core(void)
{
    static struct ss_core *core;
    if (!core) {
        core = ss_core_new(ss_pipeline(), 1);
        REQUIRE(core && ss_core_apply(core, commands, COMMAND_WORDS));
        REQUIRE(ss_core_shape(core, SHAPED_PORT, &(struct ss_shaping){.rate = 1e8, .queue = 1024}));
    }
    REQUIRE(!madvise(core->state, core->pipeline->state_size, MADV_DONTNEED));
    core->shaped[0]->full_ns = 0;
    core->shaped[0]->full_fraction = 0;
    return core;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ss_core *core = fresh_core();
    outlet out = {.sink = {.reserve = reserve, .commit = commit}};
    u64 now_ns = 0;
    for (input in = {data, size}; in.left; now_ns += STEP_NS) {
        u32 port = take(&in, 1) % 16;
        size_t length = take(&in, 2) % 512;
        u8 *frame = take_block(&in, length);
        process(core, port == 15 ? CPU_PORT : port, frame, length, now_ns, &out);
        free(frame);
    }
    while ((now_ns = ss_core_wakeup(core)) != SS_NEVER)
        ss_core_release(core, now_ns, &out.sink);
    return 0;
}
