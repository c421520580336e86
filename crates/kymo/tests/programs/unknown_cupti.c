// A stand-in for a libcupti of a future version, and a program that starts CUDA as the driver does.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int cuptiGetVersion(unsigned *version) { return *version = 990000, 0; }
#define UNUSED(name) int name(void) { abort(); }
UNUSED(cuptiGetCallbackName)
UNUSED(cuptiActivityRegisterTimestampCallback)
UNUSED(cuptiSetThreadIdType)
UNUSED(cuptiActivityRegisterCallbacks)
UNUSED(cuptiActivityEnable)
UNUSED(cuptiActivityDisable)
UNUSED(cuptiActivityGetNextRecord)
UNUSED(cuptiActivityGetNumDroppedRecords)
UNUSED(cuptiActivityFlushAll)
UNUSED(cuptiSubscribe)
UNUSED(cuptiUnsubscribe)
UNUSED(cuptiEnableCallback)
UNUSED(cuptiGetCallbackState)
UNUSED(cuptiGetDeviceId)
UNUSED(cuptiGetStreamIdEx)
UNUSED(cuptiGetGraphNodeId)
UNUSED(cuptiActivityConfigureUnifiedMemoryCounter)

int main(void) {
    int (*initialize)(void) = dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), "InitializeInjection");
    printf("%d\n", initialize());
}
