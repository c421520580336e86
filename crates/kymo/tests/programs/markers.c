// NVTX's real headers, with no GPU: nested ranges, domains, marks, and a range across threads.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *finish(void *range) { return nvtxRangeEnd(*(nvtxRangeId_t *)range), NULL; }

static void nest(int depth) {
    nvtxRangePushA("nest");
    usleep(20000);
    if (depth > 1) nest(depth - 1);
    nvtxRangePop();
}

int main(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("solver");
    nvtxEventAttributes_t named = {NVTX_VERSION, sizeof named, .messageType = NVTX_MESSAGE_TYPE_REGISTERED};
    named.message.registered = nvtxDomainRegisterStringA(domain, "sweep");
    nvtxRangePop();
    nvtxMarkA("before");

    nvtxRangePushW(L"outer \u00e9");
    nvtxDomainRangePushEx(domain, &named);
    nest(3);
    nvtxRangePop();
    nvtxMarkA("between");
    nvtxRangePopPayload(domain, NULL, 0);
    nvtxRangePushPayload(NULL, NULL, 0);
    nvtxRangePop();

    pthread_t other;
    nvtxRangeId_t range = nvtxRangeStartA("handed on");
    nvtxMarkA("inside");
    pthread_create(&other, NULL, finish, &range);
    pthread_join(other, NULL);
    nvtxRangePushA("left open");
    puts("done");
}
