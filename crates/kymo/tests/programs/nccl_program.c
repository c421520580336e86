// A stand-in for NCCL, on cupti_stand_in.c. It marks its calls through NVTX's real headers, with the
// fields that NCCL has, and launches made-up kernels. Each argument is one step:
//
//   CommInitRank:ID:RANK:SIZE   CommDestroy:ID:RANK:SIZE   CommSplit:ID:PARENT_RANK:KEY
//   AllReduce:ID:BYTES          Broadcast:ID:BYTES:ROOT    Send:ID:BYTES:PEER   Recv:ID:BYTES:PEER
//   GroupStart   GroupEnd       capture (the next launch)  replay   sleep:MILLISECONDS
//   defer (the next launch, as a non-blocking communicator does)   helper (a thread launches one)
//   OldSend:0:BYTES:PEER, which is a send as NCCL 2.18 to 2.24 mark it
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

void start_driver(const char *), launch(const char *), capture(void), replay_kernel(const char *);

typedef struct {
    uint64_t id, first, second;
} Payload;

static const char KERNEL[] = "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LLv";
static nvtxDomainHandle_t domain;
static int group_depth, is_pending, is_capturing, is_deferring;

// A schema that gives these names to the members of `Payload`.
static uint64_t schema(const char *id, const char *first, const char *second) {
    static uint64_t last = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START;
    nvtxPayloadSchemaEntry_t entries[] = {
        {.name = first, .offset = offsetof(Payload, first)},
        {.name = second, .offset = offsetof(Payload, second)},
        {.name = id, .offset = offsetof(Payload, id)},
    };
    nvtxPayloadSchemaAttr_t attributes = {
        .fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                     NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
        .entries = entries, .numEntries = id ? 3 : 2, .schemaId = ++last};
    return nvtxPayloadSchemaRegister(domain, &attributes);
}

static void push(const char *step, nvtxPayloadData_t *data) {
    char function[64];
    snprintf(function, sizeof function, "nccl%s", step);
    nvtxEventAttributes_t event = {NVTX_VERSION, sizeof event, .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = function};
    if (data) event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1, event.payload.ullValue = (uintptr_t)data;
    nvtxDomainRangePushEx(domain, &event);
}

static void *help(void *unused) { return launch(KERNEL), NULL; }

int main(int argc, char **argv) {
    start_driver("a");
    domain = nvtxDomainCreateA("NCCL");
    const char *id = "NCCL communicator ID", *bytes = "Message size [bytes]";
    uint64_t init = schema(id, "Rank", "No. of ranks"), split = schema(id, "Rank", "Key");
    uint64_t reduction = schema(id, bytes, "Reduction operation"), rooted = schema(id, bytes, "Root");
    uint64_t message = schema(id, bytes, "Peer rank"), old_message = schema(NULL, "Bytes", "Peer rank");

    for (int i = 1; i < argc; i++) {
        char step[32];
        pthread_t helper;
        Payload payload = {0};
        sscanf(argv[i], "%31[^:]:%lu:%lu:%lu", step, &payload.id, &payload.first, &payload.second);
#define IS(name) !strcmp(step, name)
#define DATA(schema) &(nvtxPayloadData_t){schema, sizeof payload, &payload}
        if (IS("sleep")) usleep(payload.id * 1000);
        else if (IS("capture")) is_capturing = 1;
        else if (IS("defer")) is_deferring = 1;
        else if (IS("helper")) pthread_create(&helper, NULL, help, NULL), pthread_join(helper, NULL);
        else if (IS("replay")) replay_kernel(KERNEL);
        else if (IS("CommInitRank") || IS("CommSplit")) push(step, NULL), nvtxRangePopPayload(domain, DATA(IS("CommSplit") ? split : init), 1);
        else {
            if (IS("GroupStart")) push(step, NULL), group_depth++;
            else if (IS("GroupEnd")) push(step, NULL), group_depth--;
            else if (IS("CommDestroy")) push(step, DATA(init));
            else if (IS("OldSend")) push("Send", DATA(old_message)), is_pending = 1;
            else push(step, DATA(IS("AllReduce") ? reduction : IS("Broadcast") ? rooted : message)), is_pending = 1;
            if (is_pending && is_deferring) is_pending = is_deferring = 0;
            if (is_pending && !group_depth) is_capturing ? capture() : launch(KERNEL), is_pending = is_capturing = 0;
            nvtxDomainRangePop(domain);
        }
    }
}
