/* Stands in for libFuzzer: runs the inputs on standard input, each after its 4-byte length. */
#include "input.h"

int main(void)
{
    size_t count = 0;
    for (uint32_t size; fread(&size, sizeof size, 1, stdin); count++) {
        uint8_t *data = malloc(size);
        REQUIRE(fread(data, 1, size, stdin) == size);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    printf("%zu\n", count);
    return 0;
}
