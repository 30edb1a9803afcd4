/* A pcap file of Ethernet frames. */
#ifndef SS_CAPTURE_H
#define SS_CAPTURE_H

#include <stdio.h>

#include "port.h"

/* Without a file, it takes frames and writes nothing. The first error ends it. */
struct ss_capture {
    FILE *file;
    int error;
};

/* 0 or an errno. */
int ss_capture_open(struct ss_capture *capture, const char *path);
void ss_capture_write(struct ss_capture *capture, const u8 *frame, size_t length);
void ss_capture_flush(struct ss_capture *capture);
void ss_capture_close(struct ss_capture *capture);

#endif
