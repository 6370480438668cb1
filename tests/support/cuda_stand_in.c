/* The CUDA driver calls that list devices. STAND_IN_GPUS names them; CUDA_VISIBLE_DEVICES may pick one by index. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *names[16];
static int count, first;

int cuInit(unsigned flags) {
    char *visible = getenv("CUDA_VISIBLE_DEVICES");
    for (char *name = strtok(strdup(getenv("STAND_IN_GPUS")), ","); name; name = strtok(NULL, ","))
        names[count++] = name;
    if (visible) names[0] = names[first = atoi(visible)], count = *visible != 0;
    return count ? 0 : 100;
}
int cuGetErrorName(int error, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDeviceGetCount(int *out) { *out = count; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *out, int size, int device) { snprintf(out, size, "%s", names[device]); return 0; }
int cuDeviceGetUuid_v2(char *out, int device) { memset(out, 0, 16); out[15] = first + device; return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 80ULL << 30; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = atoi(getenv("STAND_IN_CAPABILITY"));
    *value = attribute == 75 ? capability / 10 : capability % 10;
    return attribute != 75 && attribute != 76;
}
