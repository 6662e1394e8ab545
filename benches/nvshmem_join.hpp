// Starts NVSHMEM under `oxshmem run --mps first`. PE 0 passes its unique ID through a new file.
#pragma once

#include <nvshmem.h>
#include <nvshmemx.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

static void join_nvshmem(const std::string &id_file) {
    auto require = [](bool holds, const char *what) {
        if (holds) return;
        fprintf(stderr, "NVSHMEM: %s failed\n", what);
        exit(1);
    };
    require(getenv("OXSHMEM_PE") && getenv("OXSHMEM_N_PES"), "finding the launcher");
    const int me = atoi(getenv("OXSHMEM_PE")), n_pes = atoi(getenv("OXSHMEM_N_PES"));
    setenv("NVSHMEM_REMOTE_TRANSPORT", "none", 0);
    setenv("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo", 0);
    setenv("NVSHMEM_IGNORE_CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "1", 0);
    int gpus = 0;
    require(cudaGetDeviceCount(&gpus) == cudaSuccess && cudaSetDevice(me % gpus) == cudaSuccess, "opening the GPU");
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
    if (me == 0) {
        require(nvshmemx_get_uniqueid(&id) == 0, "making the ID");
        std::ofstream(id_file).write(reinterpret_cast<char *>(&id), sizeof id);
    }
    while (!std::ifstream(id_file).read(reinterpret_cast<char *>(&id), sizeof id)) usleep(1000);
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_set_attr_uniqueid_args(me, n_pes, &id, &attributes);
    require(nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes) == 0, "start-up");
}
