// A stand-in for NVML with made-up values. Card `a` has NVLink, and `m` is a MIG instance of it.
// Card `b` has no thermometer. Any other call to a card is counted as unsupported.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, NOT_FOUND = 6 };
typedef struct { uint32_t id, link; int64_t times[2]; uint32_t type, status; uint64_t value; } Field;

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *card) { return *card = 'b', 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, size_t *card) {
    *card = strtol(uuid + strlen(uuid) - 2, 0, 16);
    return (*card == 'm') == !strncmp(uuid, "MIG-", 4) ? 0 : NOT_FOUND;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(size_t card, size_t *parent) { return *parent = 'a', card == 'm' ? 0 : NOT_FOUND; }
int nvmlDeviceGetPowerUsage(size_t card, unsigned *milliwatts) { return *milliwatts = card * 1000, 0; }
int nvmlDeviceGetTemperature(size_t card, int sensor, unsigned *degrees) { return *degrees = 40, card == 'b' ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetMemoryInfo_v2(size_t card, uint64_t *info) { return info[4] = card * 1000000, 0; }
int nvmlDeviceGetCurrPcieLinkGeneration(size_t card, unsigned *generation) { return *generation = 5, 0; }
int nvmlDeviceGetNvLinkState(size_t card, unsigned link, int *is_active) { return *is_active = link != 1, 0; }

int nvmlDeviceGetFieldValues(size_t card, int count, Field *fields) {
    static uint64_t looks, link_looks[3];
    for (Field *it = fields; it < fields + count; it++) {
        it->type = 3;
        // Twelve gigabytes come in, on a counter of 32 bits.
        if (it->id == 198) it->value = (uint32_t)((looks < 12 ? looks++ : looks) * 1000000000);
        else if (it->id == 197) it->value = 0;
        else if (card == 'a' && it->id == 91) it->value = 3;
        else if (card == 'a' && it->id == 139) it->value = link_looks[it->link]++ ? 1 + it->link : 0;
        else it->status = NOT_SUPPORTED;
    }
    return 0;
}
