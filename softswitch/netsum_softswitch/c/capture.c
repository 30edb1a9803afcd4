#include "capture.h"

#include <errno.h>
#include <time.h>

enum { VERSION_2_4 = 4 << 16 | 2, ETHERNET = 1 };

static void put(struct ss_capture *capture, const void *bytes, size_t length) {
    if (!capture->error && fwrite(bytes, 1, length, capture->file) < length) capture->error = errno;
}

int ss_capture_open(struct ss_capture *capture, const char *path) {
    capture->file = fopen(path, "wbe");
    if (!capture->file) return errno;
    u32 header[] = {0xa1b2c3d4, VERSION_2_4, 0, 0, SS_MAX_FRAME, ETHERNET};
    put(capture, header, sizeof header);
    ss_capture_flush(capture);
    return capture->error;
}

void ss_capture_write(struct ss_capture *capture, const u8 *frame, size_t length) {
    if (!capture->file) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    u32 header[] = {(u32)now.tv_sec, (u32)(now.tv_nsec / 1000), (u32)length, (u32)length};
    put(capture, header, sizeof header);
    put(capture, frame, length);
}

void ss_capture_flush(struct ss_capture *capture) {
    if (capture->file && !capture->error && fflush(capture->file)) capture->error = errno;
}

void ss_capture_close(struct ss_capture *capture) {
    if (capture->file) fclose(capture->file);
}
