// Writing a span_list, by one block, PORTABLE_THREADS groups at a time.
#pragma once

#include <stddef.h>

#include "kernels/gpu/portable/routing_args.h"
#include "kernels/gpu/tile/tile.h"

// Lives in shared memory.
class BlockScan {
  public:
    // For every thread together. Returns `total` plus the values of the threads before, then adds all to it.
    DEVICE int add(int &total, int value) {
        using namespace tile;
        int before = total;
#pragma unroll
        for (int lanes = 1; lanes < WAVE; lanes *= 2) {
            const int other = as<int>(shuffle_xor(as<float>(value), lanes));
            before += lane() & lanes ? other : 0;
            value += other;
        }
        barrier();
        if (lane() == 0)
            store_shared(of_waves + wave(), value);
        barrier();
#pragma unroll
        for (int w = 0; w < WAVES; w++) {
            const int of_wave = load_shared<int>(of_waves + w);
            before += w < wave() ? of_wave : 0;
            total += of_wave;
        }
        return before;
    }

  private:
    static constexpr int WAVES = PORTABLE_THREADS / tile::WAVE;
    int of_waves[WAVES];
};

class SpanWriter {
  public:
    DEVICE SpanWriter(uint64_t list, BlockScan &scan) : list(list), scan(scan) {
    }

    // For every thread together, each with all the rows of a group, or with none.
    DEVICE void add(row_span group) {
        const int spans = int(tile::divide_up<uint32_t>(group.rows, SPAN_MAX_ROWS));
        uint64_t address = list + sizeof(span_list) + scan.add(count, spans) * sizeof(row_span);
#pragma unroll 1
        for (int i = 0; i < spans; i++, address += sizeof(row_span)) {
            const uint32_t done = i * SPAN_MAX_ROWS,
                           rows = tile::min<uint32_t>(group.rows - done, SPAN_MAX_ROWS);
            tile::store(address, tile::Vector{{uint32_t(group.group), group.first_row + done, rows,
                                               uint32_t(group.n)}});
            tile::store(address + offsetof(row_span, k), tile::Vector{{uint32_t(group.k)}});
        }
    }

    DEVICE void finish(bool keep) const {
        if (tile::thread() == 0)
            tile::store<int32_t>(list + offsetof(span_list, count), keep ? count : 0);
    }

  private:
    uint64_t list;
    BlockScan &scan;
    int count = 0;
};
