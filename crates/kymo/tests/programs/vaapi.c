// libva without a device. It refuses each call, which is all that can be had without hardware.
#include <va/va.h>

#include "tally.h"

int main(void) {
    int major, minor;
    VASurfaceID surface;
    printf("%d\n", CALL(vaInitialize, 0, NULL, &major, &minor));
    printf("%d\n", CALL(vaCreateSurfaces, 0, NULL, VA_RT_FORMAT_YUV420, 64, 64, &surface, 1, NULL, 0));
    for (int frame = 0; frame < 5; frame++) {
        CALL(vaBeginPicture, 0, NULL, 0, 0);
        CALL(vaRenderPicture, 0, NULL, 0, NULL, 0);
        CALL(vaEndPicture, 0, NULL, 0);
        CALL(vaSyncSurface, 0, NULL, 0);
        CALL(vaPutImage, 0, NULL, 0, 0, 0, 0, 64, 64, 0, 0, 64, 64);
    }
    printf("%d\n", CALL(vaTerminate, 0, NULL));
    store_tallies();
}
