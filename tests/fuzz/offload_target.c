/* A train from the kernel is cut into frames, which are joined into a train again and cut once more.
 * The input is a struct virtio_net_hdr, then the frame. */
#include "input.h"
#include "offload.h"

enum { MOST_FRAMES = 128 };

typedef struct {
    u8 *frames[MOST_FRAMES];
    size_t lengths[MOST_FRAMES], count;
} batch;

static void collect(void *context, u8 *frame, size_t length)
{
    batch *b = context;
    if (b->count < MOST_FRAMES) {
        b->lengths[b->count] = length;
        b->frames[b->count++] = take_block(&(input){frame, length}, length);
    }
}

static void release(batch *b)
{
    while (b->count)
        free(b->frames[--b->count]);
}

/* The kernel must be able to make the same frames again, but for ids and checksums. */
static void cut_again(const struct ss_train *train, const batch *b)
{
    size_t shared = train->layers.payload, length = shared;
    u8 *whole = malloc(shared + train->payload_bytes);
    struct virtio_net_hdr offload = ss_train_headers(train, whole);
    for (size_t i = 0; i < train->count; length += b->lengths[i++] - shared)
        memcpy(whole + length, b->frames[i] + shared, b->lengths[i] - shared);
    batch again = {0};
    REQUIRE(ss_segment(&offload, whole, length, (struct ss_receiver){collect, &again}) == train->count);
    for (size_t i = 0; i < train->count; i++) {
        REQUIRE(again.lengths[i] == b->lengths[i]);
        REQUIRE(!memcmp(again.frames[i] + shared, b->frames[i] + shared, b->lengths[i] - shared));
        REQUIRE(ss_train_of(again.frames[i], again.lengths[i]).open);
    }
    release(&again);
    free(whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input in = {data, size};
    struct virtio_net_hdr *offload = (void *)take_block(&in, sizeof *offload);
    size_t length = in.left;
    u8 *frame = take_block(&in, length);
    batch b = {0};
    size_t count = ss_segment(offload, frame, length, (struct ss_receiver){collect, &b});
    REQUIRE(b.count == (count < MOST_FRAMES ? count : MOST_FRAMES));

    struct ss_train train = {0};
    for (size_t i = 0; i < b.count; i++) {
        REQUIRE(b.lengths[i] <= length);
        struct ss_train one = ss_train_of(b.frames[i], b.lengths[i]);
        if (!i)
            train = one;
        else if (!ss_train_join(&train, &one))
            break;
    }
    if (train.count > 1)
        cut_again(&train, &b);
    release(&b);
    free(frame);
    free(offload);
    return 0;
}
