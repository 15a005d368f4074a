/* A libnvidia-ml.so.1 for the real bindings. GPU 0 is busy and hot, GPU 1 is unused, and GPU 2 tells little. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, GPUS = 3 };
#define INDEX(device) ((int)(intptr_t)(device) - 1)

int attached_clients;

int nvmlInitWithFlags(unsigned flags) { (void)flags; attached_clients++; return SUCCESS; }
int nvmlShutdown(void) { attached_clients--; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = GPUS; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device)
{
	*device = (void *)(intptr_t)(index + 1);
	return index < GPUS ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
	unsigned index;
	return sscanf(uuid, "GPU-%u", &index) == 1 ? nvmlDeviceGetHandleByIndex_v2(index, device) : INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(void *device, char *uuid, unsigned size)
{
	snprintf(uuid, size, "GPU-%d", INDEX(device));
	return SUCCESS;
}

/* As on many real nodes, the device files are in another order than NVML's indices. */
int nvmlDeviceGetMinorNumber(void *device, unsigned *minor)
{
	*minor = GPUS - 1 - INDEX(device);
	return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor)
{
	(void)device;
	*major = 9, *minor = 0;
	return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2])
{
	rates[0] = rates[1] = INDEX(device) == 0 ? 97 : 0;
	return INDEX(device) == 2 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long total_free_used[3])
{
	unsigned long long used = INDEX(device) == 1 ? 0 : 30000000000ULL, all[3] = { 80000000000ULL, 80000000000ULL - used, used };
	memcpy(total_free_used, all, sizeof all);
	return SUCCESS;
}

int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts)
{
	*milliwatts = INDEX(device) == 0 ? 650000 : 70000;
	return INDEX(device) == 2 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void *device, unsigned long long *reasons)
{
	*reasons = INDEX(device) == 0 ? 0x40 : 0x1;
	return SUCCESS;
}
