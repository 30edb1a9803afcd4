/* A rank's tensors, fed to its engine a piece at a time. Every word of the sums is verified. */
#include "network.h"

#include <stdlib.h>

bool sim_rank_send(struct sim_rank *rank, u64 words, int32_t layer_term, u64 now)
{
    struct tensor *tensor = malloc(sizeof *tensor);
    if (!tensor)
        return false;
    *tensor = (struct tensor){.words = words, .layer_term = layer_term};
    *(rank->tensors ? &rank->last_tensor->next : &rank->tensors) = tensor;
    rank->last_tensor = tensor;
    sim_rank_wake(rank, now);
    return true;
}

void tensors_feed(struct sim_rank *rank)
{
    struct tensor *tensor = rank->tensors;
    if (!tensor || (rank->oldest && rank->newest->run.sent < rank->newest->run.chunks))
        return;
    const struct sim_pattern *pattern = &rank->pattern;
    struct piece *piece = rank->spare;
    if (piece) {
        rank->spare = piece->next;
    } else if (!(piece = calloc(1, sizeof *piece + 4 * (size_t)pattern->piece_words))) {
        rank->host->network->exhausted = true;
        return;
    }
    u64 words = MIN(tensor->words, pattern->piece_words);
    tensor->words -= words;
    /* Each piece has another offset, so that a stale or misplaced result shows. */
    u32 offset = rank->pieces++ % pattern->period;
    *piece = (struct piece){
        .run = {.format = NS_RAW, .layer = tensor->layer_term, .input = pattern->inputs + offset,
                .output = piece->result, .length = 4 * words, .stop = 4 * words},
        .offset = offset,
        .ends_tensor = !tensor->words,
    };
    *(rank->oldest ? &rank->newest->next : &rank->oldest) = piece;
    rank->newest = piece;
    if (piece->ends_tensor) {
        rank->tensors = tensor->next;
        free(tensor);
    }
    rank->host->network->engine_submit(rank->engine, &piece->run);
}

bool tensors_collect(struct sim_rank *rank)
{
    u64 before = rank->counts.finished;
    for (struct piece *piece; (piece = rank->oldest) && piece->run.received == piece->run.chunks;) {
        u64 bytes = piece->run.length;
        bool right = !memcmp(piece->result, rank->pattern.expected + piece->offset, bytes);
        *(right ? &rank->counts.verified : &rank->counts.wrong) += bytes;
        rank->counts.finished += piece->ends_tensor;
        rank->oldest = piece->next;
        piece->next = rank->spare;
        rank->spare = piece;
    }
    return rank->counts.finished > before;
}

static void free_pieces(struct piece *piece)
{
    for (struct piece *next; piece; piece = next) {
        next = piece->next;
        free(piece);
    }
}

void tensors_free(struct sim_rank *rank)
{
    free_pieces(rank->oldest);
    free_pieces(rank->spare);
    for (struct tensor *tensor; (tensor = rank->tensors); free(tensor))
        rank->tensors = tensor->next;
}
