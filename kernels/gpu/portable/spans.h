// Writing a span_list, by one block, PORTABLE_THREADS groups at a time.
#pragma once

#include <stddef.h>

#include "kernels/gpu/portable/routing_args.h"
#include "kernels/gpu/tile/tile.h"

struct alignas(8) Counts {
    int first, second;

    DEVICE void add_if(bool counts, Counts other) {
        first += counts ? other.first : 0;
        second += counts ? other.second : 0;
    }
};

// Lives in shared memory.
class BlockScan {
  public:
    // For every thread together. Returns `total` plus the values of the threads before, then adds all to it.
    DEVICE Counts add(Counts &total, Counts value) {
        using namespace tile;
        Counts before = total;
#pragma unroll
        for (int lanes = 1; lanes < WAVE; lanes *= 2) {
            const Counts other = {as<int>(shuffle_xor(as<float>(value.first), lanes)),
                                  as<int>(shuffle_xor(as<float>(value.second), lanes))};
            before.add_if(lane() & lanes, other);
            value.add_if(true, other);
        }
        barrier();
        if (lane() == 0)
            store_shared(of_waves + wave(), value);
        barrier();
#pragma unroll
        for (int w = 0; w < WAVES; w++) {
            const Counts of_wave = load_shared<Counts>(of_waves + w);
            before.add_if(w < wave(), of_wave);
            total.add_if(true, of_wave);
        }
        return before;
    }

  private:
    static constexpr int WAVES = PORTABLE_THREADS / tile::WAVE;
    Counts of_waves[WAVES];
};

class SpanWriter {
  public:
    DEVICE SpanWriter(const routing_problem &problem, BlockScan &scan)
        : list(problem.spans), most(problem.span_rows ? problem.span_rows : int{SPAN_MAX_ROWS}), scan(scan) {
    }

    // For every thread together, each with the next group, which may have no rows. Returns its first row.
    DEVICE int add(uint32_t group, uint32_t rows, uint32_t n, uint32_t k) {
        const int spans = int(tile::divide_up<uint32_t>(rows, most));
        const auto [first_span, first_row] = scan.add(total, {spans, int(rows)});
        uint64_t address = list + sizeof(span_list) + first_span * sizeof(row_span);
#pragma unroll 1
        for (uint32_t done = 0; done < rows; done += most, address += sizeof(row_span)) {
            tile::store(address,
                        tile::Vector{{group, first_row + done, tile::min<uint32_t>(rows - done, most), n}});
            tile::store(address + offsetof(row_span, k), tile::Vector{{k}});
        }
        return first_row;
    }

    DEVICE void finish(bool keep) const {
        if (tile::thread() == 0)
            tile::store<int32_t>(list + offsetof(span_list, count), keep ? total.first : 0);
    }

  private:
    uint64_t list;
    uint32_t most; // rows in a span
    BlockScan &scan;
    Counts total = {}; // of spans, and of rows
};
