/* NVML for the real Python binding. The GPU with UUID 00000000-0000-0000-0000-00000000000N behaves as case N. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { IDLE, TROUBLED, BUSY, NO_COUNTER, MODULE_ONLY, SLICE, SLICED_CARD, BRIEFLY_HOT, GRACE, CASES };
static char devices[CASES];
#define CASE(device) ((char *)(device) - devices)
#define RETURN_UNLESS(fails, out, value) \
    do { if (fails) return NVML_ERROR_NOT_SUPPORTED; *(out) = (value); return NVML_SUCCESS; } while (0)

static unsigned long long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}
static unsigned watts(nvmlDevice_t device) { return CASE(device) == IDLE ? 70 : 600; }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t status) { return "stand-in error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "580.1"); return NVML_SUCCESS; }

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    for (int index = 0; index < CASES; index++) {
        char own[64];
        snprintf(own, sizeof own, "%s-00000000-0000-0000-0000-%012d", index == SLICE ? "MIG" : "GPU", index);
        if (!strcmp(uuid, own)) RETURN_UNLESS(0, device, (nvmlDevice_t)&devices[index]);
    }
    return NVML_ERROR_NOT_FOUND;
}
nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t d, unsigned *now, unsigned *pending) {
    RETURN_UNLESS(CASE(d) != SLICED_CARD, now, NVML_DEVICE_MIG_ENABLE);
}
nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t d, unsigned long long *mj) {
    unsigned rate = CASE(d) == TROUBLED ? 344 : watts(d); /* 187.4 J to 326.9 J, as reported to Zeus */
    if (CASE(d) == GRACE) rate = 1500;
    RETURN_UNLESS(CASE(d) == NO_COUNTER || CASE(d) == MODULE_ONLY, mj, (1ULL << 40) + milliseconds() * rate);
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t d, unsigned *mw) {
    RETURN_UNLESS(CASE(d) == MODULE_ONLY, mw, watts(d) * 1000);
}
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t d, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        int power = field->fieldId == NVML_FI_DEV_POWER_INSTANT;
        field->nvmlReturn = NVML_SUCCESS;
        if (power && field->scopeId == (CASE(d) == MODULE_ONLY ? NVML_POWER_SCOPE_MODULE : NVML_POWER_SCOPE_GPU)) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.uiVal = watts(d) * 1000;
        } else if (power && CASE(d) == GRACE) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.uiVal = 1500000;
        } else if (field->fieldId == NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
            field->value.ullVal = CASE(d) == BRIEFLY_HOT ? milliseconds() << 32 : 5;
        } else {
            field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
    }
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t d, nvmlMemory_v2_t *memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    RETURN_UNLESS(CASE(d) == MODULE_ONLY, &memory->used, 40ULL << 30);
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t d, nvmlTemperatureSensors_t sensor, unsigned *c) {
    RETURN_UNLESS(0, c, 61);
}
nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t d, nvmlClockType_t clock, unsigned *mhz) {
    RETURN_UNLESS(0, mhz, clock == NVML_CLOCK_SM ? 1755 : 2619);
}
/* Only the older name, so that the fallback from nvmlDeviceGetCurrentClocksEventReasons is used. */
nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t d, unsigned long long *reasons) {
    RETURN_UNLESS(0, reasons, nvmlClocksEventReasonSwPowerCap | (CASE(d) == TROUBLED ? 0x8 : 0));
}
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t d, unsigned *mw) {
    RETURN_UNLESS(0, mw, CASE(d) == TROUBLED ? 600000 : 700000);
}
nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t d, unsigned *mw) { RETURN_UNLESS(0, mw, 700000); }
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *processes) {
    *count = CASE(d) == TROUBLED ? 3 : CASE(d) != IDLE;
    if (*count && !processes) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < *count; index++) processes[index].pid = 4000000 + index; /* the host's ids */
    return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t d, unsigned *out) { RETURN_UNLESS(0, out, 5); }
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t d, nvmlGpuFabricInfoV_t *out) {
    nvmlGpuFabricInfo_v2_t *fabric = (nvmlGpuFabricInfo_v2_t *)out;
    if (fabric->version != nvmlGpuFabricInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memset(fabric->clusterUuid, 0xab, sizeof fabric->clusterUuid);
    fabric->cliqueId = 7;
    fabric->state = CASE(d) == BUSY ? NVML_GPU_FABRIC_STATE_COMPLETED : NVML_GPU_FABRIC_STATE_NOT_SUPPORTED;
    return NVML_SUCCESS;
}
