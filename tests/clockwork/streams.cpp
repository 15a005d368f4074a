// Streams and events, through the runtime and through the driver.
#include <cstdio>
#include <unordered_set>

#include "device.h"

namespace clockwork {
namespace {

constexpr uint32_t DEFAULT_STREAM_ID = 7;  // As in real traces.

struct Event {
    Device *device;
    unsigned flags;
    End recorded = nullptr;
    Graph *capture = nullptr;  // In which it was last recorded.
};

std::unordered_set<Event *> &live_events() {
    static auto *events = new std::unordered_set<Event *>;
    return *events;
}

// The real driver may crash on a stale handle, or may not. Here a test always hears of it.
Event &event_of(cudaEvent_t handle) {
    auto *event = reinterpret_cast<Event *>(handle);
    if (!event) throw cudaErrorInvalidResourceHandle;
    if (!live_events().count(event)) {
        fputs("clockwork: an event was used after it was destroyed\n", stderr);
        abort();
    }
    return *event;
}

Event &event_for_the_host(cudaEvent_t handle) {
    Event &event = event_of(handle);
    refuse_if_captured(event.capture, cudaErrorCapturedEvent);
    refuse_unsafe_call();
    return event;
}

Stream &stream_for_the_host(Call &call, cudaStream_t handle) {
    Stream &stream = call.stream(handle);
    refuse_if_captured(stream.capture);
    refuse_unsafe_call();
    return stream;
}

cudaError_t readiness(const End &end) { return !end || end->has_passed() ? cudaSuccess : cudaErrorNotReady; }

void require_context() {
    if (!this_thread().has_context) throw cudaErrorDeviceUninitialized;
}

void create_event(Call &call, cudaEvent_t *handle, unsigned flags) {
    auto *event = new Event{&call.current_device(), flags};
    live_events().insert(event);
    *handle = reinterpret_cast<cudaEvent_t>(event);
}

void destroy_event(cudaEvent_t handle) {
    Event *event = &event_of(handle);
    live_events().erase(event);
    delete event;
}

void record_event(Call &call, cudaEvent_t handle, cudaStream_t stream_handle) {
    Stream &stream = call.stream(stream_handle);
    if (event_of(handle).device != stream.device) throw cudaErrorInvalidResourceHandle;
    End end = call.launch(stream, Work{});
    event_of(handle).recorded = end;
    event_of(handle).capture = stream.capture;
}

void measure(Call &call, float *milliseconds, cudaEvent_t first, cudaEvent_t second) {
    Event &from = event_for_the_host(first), &to = event_for_the_host(second);
    bool timed = !((from.flags | to.flags) & cudaEventDisableTiming);
    if (!timed || !from.recorded || !to.recorded || from.device != to.device) throw cudaErrorInvalidResourceHandle;
    if (from.recorded->has_passed() && to.recorded->has_passed())
        *milliseconds = float(double(to.recorded->at - from.recorded->at) / MILLISECOND);
    else
        call.result = cudaErrorNotReady;
}

}  // namespace

Stream &Device::add_stream() {
    Stream &stream = streams.emplace_back();
    stream.device = this;
    stream.id = DEFAULT_STREAM_ID + uint32_t(streams.size()) - 1;
    return stream;
}

extern "C" {

// Like torch's, no stream waits for the default stream.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned, int priority) {
    return runtime_call(UNTRACED, [&](Call &call) {
        Stream &stream = call.current_device().add_stream();
        stream.priority = priority;
        *handle = reinterpret_cast<cudaStream_t>(&stream);
    });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags) {
    return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *handle) { return cudaStreamCreateWithFlags(handle, 0); }

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority) {
    return runtime_call(UNTRACED, [&](Call &call) { *priority = call.stream(handle).priority; });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    return runtime_call(RUNTIME_ID(cudaStreamQuery_v3020), [&](Call &call) {
        call.current_device();
        call.result = readiness(stream_for_the_host(call, handle).last);
    });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    return runtime_call(RUNTIME_ID(cudaStreamSynchronize_v3020), [&](Call &call) {
        call.wait_for(stream_for_the_host(call, handle).last);
    });
}

cudaError_t cudaDeviceSynchronize() {
    return runtime_call(RUNTIME_ID(cudaDeviceSynchronize_v3020), [&](Call &call) {
        for (Stream &stream : call.current_device().streams) refuse_if_captured(stream.capture);
        process().synchronisations++;
        call.wait_for(call.current_device());
    });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned) {
    return runtime_call(RUNTIME_ID(cudaStreamWaitEvent_v3020), [&](Call &call) {
        Stream &stream = call.stream(stream_handle);
        Event &event = event_of(handle);
        if (event.capture && event.capture->capturing) stream.capture = event.capture;  // The stream joins it.
        Work marker;
        marker.after = event.recorded;
        call.launch(stream, marker);
    });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags) {
    return runtime_call(UNTRACED, [&](Call &call) { create_event(call, handle, flags); });
}

cudaError_t cudaEventCreate(cudaEvent_t *handle) { return cudaEventCreateWithFlags(handle, 0); }

// This and cudaEventElapsedTime make a context on the thread's device, as torch's CUDAEvent.h warns.
cudaError_t cudaEventDestroy(cudaEvent_t handle) {
    return runtime_call(UNTRACED, [&](Call &call) {
        call.current_device();
        destroy_event(handle);
    });
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t second) {
    return runtime_call(RUNTIME_ID(cudaEventElapsedTime_v3020), [&](Call &call) {
        call.current_device();
        measure(call, milliseconds, first, second);
    });
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
    return runtime_call(RUNTIME_ID(cudaEventRecord_v3020), [&](Call &call) { record_event(call, handle, stream); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream, unsigned) {
    return cudaEventRecord(handle, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
    return runtime_call(RUNTIME_ID(cudaEventQuery_v3020), [&](Call &call) {
        call.result = readiness(event_for_the_host(handle).recorded);
    });
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    return runtime_call(RUNTIME_ID(cudaEventSynchronize_v3020), [&](Call &call) {
        Event &event = event_for_the_host(handle);
        call.wait_for(event.recorded, event.flags & cudaEventBlockingSync);
    });
}

// The driver makes no context by itself, and without one it knows no default stream.
CUresult cuStreamQuery(CUstream handle) {
    return driver_call([&](Call &call) {
        if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) require_context();
        // An H100 said that it had no work in five of six queries during a copy from pageable memory.
        const Stream &stream = stream_for_the_host(call, handle);
        call.result = readiness(stream.before_staging.value_or(stream.last));
    });
}

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    return driver_call([&](Call &call) {
        require_context();
        create_event(call, handle, flags);
    });
}

CUresult cuEventDestroy(CUevent handle) {
    return driver_call([&](Call &) { destroy_event(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
    return driver_call([&](Call &call) {
        require_context();
        record_event(call, handle, stream);
    });
}

CUresult cuEventQuery(CUevent handle) {
    return driver_call([&](Call &call) { call.result = readiness(event_for_the_host(handle).recorded); });
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    return driver_call([&](Call &call) {
        require_context();
        measure(call, milliseconds, first, second);
    });
}

// The header renames it to the version above. The driver has both.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent first, CUevent second) {
    return cuEventElapsedTime_v2(milliseconds, first, second);
}

}  // extern "C"
}  // namespace clockwork
