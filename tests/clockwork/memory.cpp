// Memory, copies and fills. Device memory is address space of the host, whose pages are seldom touched.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "device.h"

namespace clockwork {
namespace {

constexpr Ns ALLOCATION_TIME = 150 * MICROSECOND;
constexpr double PINNED_BYTES_PER_NS = 49, PAGEABLE_BYTES_PER_NS = 7.2;  // As on an H100.
constexpr auto ON_DEVICE = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, PINNED = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
               PAGEABLE = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;

struct Block {
    size_t bytes;
    CUpti_ActivityMemoryKind kind;
    Device *device;
};

std::map<const char *, Block> &blocks() {
    static auto *by_address = new std::map<const char *, Block>;
    return *by_address;
}

Block block_at(const void *pointer) {
    auto found = blocks().upper_bound(static_cast<const char *>(pointer));
    if (found != blocks().begin()) {
        auto &[address, block] = *std::prev(found);
        if (pointer < address + block.bytes) return block;
    }
    return {0, PAGEABLE, nullptr};
}

size_t free_bytes(const Device &device) {
    size_t used = std::max(Board::used_by_all(device.index), device.board->used_bytes.load());
    return gpu_bytes() - std::min(used, gpu_bytes());
}

void *allocate(Device &device, size_t bytes, CUpti_ActivityMemoryKind kind) {
    refuse_unsafe_call();
    if (!bytes) return nullptr;
    if (kind == ON_DEVICE && bytes > free_bytes(device)) throw cudaErrorMemoryAllocation;
    void *pointer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pointer == MAP_FAILED) throw cudaErrorMemoryAllocation;
    blocks()[static_cast<char *>(pointer)] = {bytes, kind, &device};
    if (kind == ON_DEVICE) device.board->used_bytes += bytes;
    return pointer;
}

void release(Call &call, void *pointer) {
    call.current_device();
    if (!pointer) return;
    refuse_unsafe_call();
    Block block = block_at(pointer);
    if (!block.device) throw cudaErrorInvalidValue;
    call.wait_for(*block.device);
    call.take(ALLOCATION_TIME);
    blocks().erase(static_cast<char *>(pointer));
    munmap(pointer, block.bytes);
    if (block.kind == ON_DEVICE) block.device->board->used_bytes -= block.bytes;
}

Work copy_work(void *to, const void *from, size_t bytes) {
    Work work;
    work.kind = Work::COPY;
    work.bytes = bytes;
    work.source = block_at(from).kind;
    work.target = block_at(to).kind;
    double rate = work.source == PAGEABLE || work.target == PAGEABLE ? PAGEABLE_BYTES_PER_NS : PINNED_BYTES_PER_NS;
    if (work.source != ON_DEVICE) {
        work.direction = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
        work.engine = Work::TO_DEVICE;
    } else if (work.target != ON_DEVICE) {
        work.direction = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
        work.engine = Work::TO_HOST;
    } else {
        work.direction = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
        rate = memory_bytes_per_ns() / 2;
    }
    work.length = SHORTEST_WORK + Ns(double(bytes) / rate);
    if (bytes <= REAL_BYTES && work.source == PAGEABLE) {
        // The caller may reuse its memory at once.
        std::string staged(static_cast<const char *>(from), bytes);
        work.move_data = [to, staged] { memcpy(to, staged.data(), staged.size()); };
    } else if (bytes <= REAL_BYTES) {
        work.move_data = [=] { memmove(to, from, bytes); };
    }
    return work;
}

Work fill_work(void *to, int value, size_t bytes) {
    Work work;
    work.kind = Work::FILL;
    work.bytes = bytes;
    work.length = SHORTEST_WORK + Ns(double(bytes) / memory_bytes_per_ns());
    if (bytes <= REAL_BYTES) work.move_data = [=] { memset(to, value, bytes); };
    return work;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    return runtime_call(RUNTIME_ID(cudaMalloc_v3020), [&](Call &call) {
        *pointer = allocate(call.current_device(), bytes, ON_DEVICE);
        call.take(ALLOCATION_TIME);
    });
}

cudaError_t cudaFree(void *pointer) {
    return runtime_call(RUNTIME_ID(cudaFree_v3020), [&](Call &call) { release(call, pointer); });
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned) {
    return runtime_call(RUNTIME_ID(cudaHostAlloc_v3020), [&](Call &call) {
        *pointer = allocate(call.current_device(), bytes, PINNED);
    });
}

cudaError_t cudaFreeHost(void *pointer) {
    return runtime_call(RUNTIME_ID(cudaFreeHost_v3020), [&](Call &call) { release(call, pointer); });
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    return runtime_call(UNTRACED, [&](Call &call) {
        *total = gpu_bytes();
        *free = free_bytes(call.current_device());
    });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *found, const void *pointer) {
    return runtime_call(UNTRACED, [&](Call &) {
        *found = {};
        if (Block block = block_at(pointer); block.device) {
            found->type = block.kind == ON_DEVICE ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
            found->device = block.device->ordinal;
        }
    });
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
    return runtime_call(RUNTIME_ID(cudaMemcpyAsync_v3020), [&](Call &call) {
        Work work = copy_work(to, from, bytes);
        bool waits = work.target == PAGEABLE || (work.source == PAGEABLE && bytes > REAL_BYTES);
        Stream &queue = call.stream(stream);
        if (waits && bytes > REAL_BYTES) queue.before_staging = queue.last;
        End end = call.launch(queue, std::move(work));
        if (waits) call.wait_for(end);
        queue.before_staging.reset();
    });
}

cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t bytes, cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind) {
    return runtime_call(RUNTIME_ID(cudaMemcpy_v3020), [&](Call &call) {
        refuse_unsafe_call();
        call.wait_for(call.launch(call.stream(nullptr), copy_work(to, from, bytes)));
    });
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return runtime_call(RUNTIME_ID(cudaMemsetAsync_v3020), [&](Call &call) {
        call.launch(call.stream(stream), fill_work(to, value, bytes));
    });
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes, nullptr); }

}  // extern "C"
}  // namespace clockwork
