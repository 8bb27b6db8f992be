// The ways in which kernels signal each other. GPU 0 sends to GPU 1 for two rounds. In the broken form both rounds use
// one inbox, so the second lands on tokens that are still being read.
//
// usage: flag_patterns SENDER RECEIVER broken|fixed|never_sent
#include "common.cuh"

#include <cuda/atomic>
#include <map>
#include <string>

constexpr int kThreads = 64, kMostBlocks = 4, kCount = kThreads * kMostBlocks;
using Flag = cuda::atomic_ref<int, cuda::thread_scope_system>;

#define SENDER(name) __global__ void name(const float *tokens, float *inbox, int *flag, int round)
#define RECEIVER(name) __global__ void name(float *tokens, const float *inbox, int *flag, int round)

__device__ void store(const float *tokens, float *inbox) {
    if (tokens[element()] > 0)
        inbox[element()] = tokens[element()];
}

__device__ void store_and_gather(const float *tokens, float *inbox) {
    store(tokens, inbox);
    __threadfence_system();
    __syncthreads();
}

SENDER(by_volatile) {
    store_and_gather(tokens, inbox);
    if (threadIdx.x == 0)
        *(volatile int *)flag = round;
}

SENDER(by_exchange) {
    ((volatile float *)inbox)[element()] = tokens[element()];
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence_system();
        atomicExch_system(flag, round);
    }
}

SENDER(by_one_thread) {
    if (threadIdx.x == 0) {
        inbox[0] = tokens[0];
        Flag(*flag).store(round, cuda::memory_order_release);
    }
}

SENDER(by_counter) {
    store_and_gather(tokens, inbox);
    if (threadIdx.x == 0)
        atomicAdd_system(flag, 1);
}

SENDER(by_block) {
    store_and_gather(tokens, inbox);
    if (threadIdx.x == 0)
        ((volatile int *)flag)[blockIdx.x] = round;
}

SENDER(by_thread) {
    store_and_gather(tokens, inbox);
    if (threadIdx.x < kMostBlocks)
        Flag(flag[threadIdx.x]).store(round, cuda::memory_order_release);
}

SENDER(by_first_block) {
    store_and_gather(tokens, inbox);
    if (element() == 0)
        *(volatile int *)flag = round;
}

SENDER(without_fence) {
    store(tokens, inbox);
    __syncthreads();
    if (threadIdx.x == 0)
        *(volatile int *)flag = round;
}

SENDER(without_barrier) {
    store(tokens, inbox);
    __threadfence_system();
    if (threadIdx.x == 0)
        *(volatile int *)flag = round;
}

SENDER(with_narrow_fence) {
    store(tokens, inbox);
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0)
        *(volatile int *)flag = round;
}

SENDER(forgets_flag) {
    store_and_gather(tokens, inbox);
}

SENDER(by_plain_store) {
    store_and_gather(tokens, inbox);
    if (threadIdx.x == 0)
        *flag = round;
}

__device__ void gather_and_load(float *tokens, const float *inbox) {
    __syncthreads();
    tokens[element()] += ((const volatile float *)inbox)[element()];
}

RECEIVER(all_spin) {
    while (*(volatile int *)flag < round) {
    }
    __threadfence_system();
    tokens[element()] += inbox[element()];
}

RECEIVER(one_spins) {
    if (threadIdx.x == 0)
        while (Flag(*flag).load(cuda::memory_order_acquire) < round)
            __nanosleep(100);
    gather_and_load(tokens, inbox);
}

RECEIVER(atomic_spin) {
    if (threadIdx.x == 0)
        while (atomicAdd_system(flag, 0) < round) {
        }
    gather_and_load(tokens, inbox);
}

RECEIVER(exact_spin) {
    if (threadIdx.x == 0)
        while (atomicCAS_system(flag, round, round) != round) {
        }
    gather_and_load(tokens, inbox);
}

RECEIVER(counts_blocks) {
    while (Flag(*flag).load(cuda::memory_order_acquire) < round * gridDim.x) {
    }
    tokens[element()] += inbox[element()];
}

RECEIVER(own_block) {
    while (((volatile int *)flag)[blockIdx.x] < round) {
    }
    tokens[element()] += inbox[element()];
}

RECEIVER(wrong_block) {
    while (((volatile int *)flag)[blockIdx.x ^ 1] < round) {
    }
    tokens[element()] += inbox[element()];
}

RECEIVER(every_block) {
    if (threadIdx.x < kMostBlocks)
        while (((volatile int *)flag)[threadIdx.x] < round) {
        }
    gather_and_load(tokens, inbox);
}

RECEIVER(others_go_on) {
    if (threadIdx.x == 0)
        while (*(volatile int *)flag < round) {
        }
    tokens[element()] += inbox[element()];
}

RECEIVER(gives_up) {
    for (long long start = clock64(); *(volatile int *)flag < round && clock64() - start < 1000000;) {
    }
    tokens[element()] += inbox[element()];
}

RECEIVER(traps) {
    for (long long start = clock64(); *(volatile int *)flag < round;)
        if (clock64() - start > 1000000)
            __trap();
    tokens[element()] += inbox[element()];
}

RECEIVER(wraps) {
    while ((int)(*(volatile unsigned *)flag - round) < 0) {
    }
    tokens[element()] += inbox[element()];
}

RECEIVER(strides) {
    if (threadIdx.x == 0)
        while (*(volatile int *)flag < round) {
        }
    __syncthreads();
    for (int i = threadIdx.x; i < kThreads; i += blockDim.x)
        tokens[i] += inbox[i];
}

#define NAMED(kernel, blocks) std::make_pair(#kernel, std::make_pair((const void *)kernel, blocks))

// Each sender with its number of blocks, which is the receiver's too.
const std::map<std::string, std::pair<const void *, int>> kKernels = {
    NAMED(by_volatile, 1), NAMED(by_exchange, 1),    NAMED(by_one_thread, 1), NAMED(by_counter, 4),
    NAMED(by_block, 4),    NAMED(by_first_block, 4), NAMED(by_thread, 1),     NAMED(without_barrier, 1),
    NAMED(all_spin, 0),    NAMED(without_fence, 1),  NAMED(one_spins, 0),     NAMED(atomic_spin, 0),
    NAMED(exact_spin, 0),  NAMED(counts_blocks, 0),  NAMED(own_block, 0),     NAMED(wrong_block, 0),
    NAMED(every_block, 0), NAMED(others_go_on, 0),   NAMED(gives_up, 0), NAMED(with_narrow_fence, 1), NAMED(forgets_flag, 1), NAMED(by_plain_store, 1), NAMED(traps, 0), NAMED(wraps, 0), NAMED(strides, 0)};

int main(int argc, char **argv) {
    CHECK(argc != 4);
    const std::string form = argv[3];
    const auto sender = kKernels.at(argv[1]), receiver = kKernels.at(argv[2]);
    float *tokens[kGpus], *inboxes;
    int *flag;
    on_each_gpu([&](int gpu) {
        CHECK(cudaDeviceEnablePeerAccess(1 - gpu, 0));
        CHECK(cudaMalloc(&tokens[gpu], kCount * sizeof(float)));
    });
    CHECK(cudaMalloc(&inboxes, 2 * kCount * sizeof(float)));
    CHECK(cudaMalloc(&flag, kMostBlocks * sizeof(int)));
    CHECK(cudaMemset(flag, 0, kMostBlocks * sizeof(int)));
    CHECK(cudaDeviceSynchronize());
    for (int round = 1; round <= 2; round++) {
        float *inbox = inboxes + (form == "broken" ? 0 : (round - 1) * kCount);
        on_each_gpu([&](int gpu) {
            void *arguments[] = {&tokens[gpu], &inbox, &flag, &round};
            if (gpu == 1 || round == 1 || form != "never_sent")
                CHECK(cudaLaunchKernel((gpu ? receiver : sender).first, sender.second, kThreads, arguments));
        });
    }
    on_each_gpu([](int) { CHECK(cudaDeviceSynchronize()); });
}
