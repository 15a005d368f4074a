// A GPU that keeps time and computes nothing.
//
// Work is queued on streams, as CUDA queues it. It gets its start and end as soon as all that it depends on has them,
// which is at its launch unless a collective before it still waits for another rank. Those times may lie in the
// future: work has finished once the clock has passed its end.
#pragma once
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "machine.h"

#define RUNTIME_ID(name) CUPTI_RUNTIME_TRACE_CBID_##name

namespace clockwork {

constexpr Ns SHORTEST_WORK = 1500;
constexpr size_t REAL_BYTES = 1 << 16;  // Copies, fills and collectives up to this size move their data.
constexpr CUpti_CallbackId UNTRACED = RUNTIME_ID(INVALID);

// The moment at which a piece of work ends.
struct Moment {
    std::atomic<Ns> at{NEVER};
    bool has_passed() const { return at <= now(); }
};
using End = std::shared_ptr<Moment>;

// Asked again and again with the time at which this rank entered a collective. Gives when the last rank did, or NEVER.
using Meeting = std::function<Ns(Ns entered)>;

struct Work {
    enum Kind { MARKER, KERNEL, COLLECTIVE, COPY, FILL };
    // Work on one engine takes turns, whatever its stream. Other work runs beside that of other streams.
    enum Engine { ANY, MATRIX, TO_DEVICE, TO_HOST, ENGINES };

    Kind kind = MARKER;
    Engine engine = ANY;
    Ns length = 0;
    const char *name = "";
    dim3 grid, block;
    size_t bytes = 0;
    CUpti_ActivityMemcpyKind direction = CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN;
    CUpti_ActivityMemoryKind source = CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN, target = CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN;
    End after;                        // Work of another stream that it waits for.
    std::function<void()> move_data;  // Runs in the order of the stream.
    std::function<Meeting()> join;    // Of a collective. Runs at each launch, so also at each replay of a graph.
};

struct Launch {
    Work work;
    Ns time;
    uint32_t correlation, graph;
    bool traced;
    End end;
    Meeting meeting;
    Ns entered = 0;
};

// A capture while it lasts, and the graph afterwards.
struct Graph {
    uint32_t id;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool capturing = true, invalidated = false;
    std::vector<Work> works;
};

struct Device;

struct Stream {
    Device *device;
    uint32_t id;
    int priority = 0;
    Ns free_at = 0;
    std::deque<Launch> held;  // Launches whose times are not known yet.
    End last;
    std::optional<End> before_staging;  // While the host copies pageable memory: the work that was queued before.
    Graph *capture = nullptr;
};

struct Device {
    int ordinal, index;
    Board *board = nullptr;  // Only with a context.
    std::deque<Stream> streams;  // The first is the default stream.
    std::deque<End> pending;
    std::multiset<Ns> open_collectives;
    Ns engine_free_at[Work::ENGINES] = {};

    bool has_context() const { return board; }
    void make_context();
    Stream &add_stream();
};

struct Process {
    std::mutex lock;
    std::atomic<bool> driver_started{false}, forked{false};
    std::deque<Device> devices;
    std::vector<Graph *> captures;
    uint32_t correlation = 0;
    // The truth, for tests.
    std::atomic<Ns> busy{0};
    std::atomic<uint64_t> digest{0};
    std::atomic<int> waits{0}, synchronisations{0}, teardowns{0};
};
Process &process();

struct Thread {
    int ordinal = 0;
    bool has_context = false;
    cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
    cudaError_t last_error = cudaSuccess;
};
Thread &this_thread();

// One call of the runtime or the driver. It holds the process's lock. What fails in it throws a cudaError_t.
class Call {
  public:
    explicit Call(CUpti_CallbackId id);
    ~Call();

    Device &device(int ordinal);
    Device &current_device();  // As the runtime does, it makes a context there if need be.
    Stream &stream(cudaStream_t handle);
    End launch(Stream &stream, Work work);  // Gives nothing while the stream is captured.
    void replay(Stream &stream, const Graph &graph);
    void wait_for(End end, bool sleeps = false);
    void wait_for(Device &device);
    void take(Ns length);

    const CUpti_CallbackId id;
    const Ns began;
    uint32_t correlation;
    cudaError_t result = cudaSuccess;

  private:
    void wait_for_room(Device &device);
    void spin_until(const Moment &moment, bool sleeps = false);
    std::unique_lock<std::mutex> held;
};

cudaError_t start_driver();
void advance_all_streams();

// graphs.cpp. Both throw, and spoil the captures in question.
void refuse_unsafe_call();
void refuse_if_captured(Graph *capture, cudaError_t error = cudaErrorStreamCaptureUnsupported);

// kernels.cpp
double memory_bytes_per_ns();
cudaError_t launch_library_kernel(const char *name, Ns length, Work::Engine engine, cudaStream_t stream);

// cupti.cpp
bool is_tracing();
void trace_call(const Call &call);
void trace_work(const Launch &launch, const Stream &stream, Ns start, Ns end);
void notify_subscriber(CUpti_CallbackId id);

template <class Body>
cudaError_t attempt(CUpti_CallbackId id, Body body) {
    Call call(id);
    try {
        body(call);
    } catch (cudaError_t error) {
        return error;
    }
    return call.result;
}

template <class Body>
cudaError_t runtime_call(CUpti_CallbackId id, Body body) {
    cudaError_t error = start_driver();
    if (error == cudaSuccess) {
        error = attempt(id, body);
        notify_subscriber(id);
    }
    if (error != cudaSuccess && error != cudaErrorNotReady) this_thread().last_error = error;
    return error;
}

// Unlike the runtime, the driver starts only when it is told to. The two number their errors alike.
template <class Body>
CUresult driver_call(Body body) {
    if (!process().driver_started || process().forked) return CUDA_ERROR_NOT_INITIALIZED;
    return CUresult(attempt(UNTRACED, body));
}

}  // namespace clockwork
