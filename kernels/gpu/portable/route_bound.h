// ROUTING_BOUND, in one block. Each index is read once, since its owner may change it meanwhile.
#pragma once

#include "kernels/gpu/portable/gate.h"
#include "kernels/gpu/portable/route_indices.h"
#include "kernels/gpu/portable/spans.h"

class Bounder {
  public:
    DEVICE void run(const gate &gate, const routing_problem &problem) {
        using namespace tile;
        SpanWriter spans(problem, scan);
        index_fault size_fault = {};
        bool has_bad_size = false, ok = true;
        int64_t last = 0;
        // A thread has an entry of the offsets, and the group that ends there.
#pragma unroll 1
        for (int entry = thread(); ok && entry - thread() <= problem.groups; entry += PORTABLE_THREADS) {
            const bool exists = entry <= problem.groups;
            const int64_t end = exists ? read_index(problem.offsets, entry, 0) : problem.rows;
            store_shared(ends + thread(), end);
            barrier();
            const int64_t begin = thread() ? load_shared<int64_t>(ends + thread() - 1) : last;
            last = load_shared<int64_t>(ends + PORTABLE_THREADS - 1);
            const int64_t least = entry == problem.groups ? problem.rows : begin,
                          most = entry ? problem.rows : 0;
            if (is_first(exists && (end < least || end > most), ok))
                report_bad_index(gate, {INDEX_OFFSETS, 1, {entry}, end, least, most});

            int n = problem.n, k = problem.k;
            if (problem.sizes.dtype && !has_bad_size) {
                index_fault fault = {};
                if (exists && entry > 0) {
                    bound_size(problem.sizes, entry - 1, 1, k, fault);
                    bound_size(problem.sizes, entry - 1, 0, n, fault);
                }
                bool none = true;
                if (is_first(fault.operand != INDEX_NONE, none))
                    size_fault = fault;
                has_bad_size = !none;
            }
            spans.add(entry - 1, ok ? uint32_t(end - begin) : 0, n, k);
        }
        if (ok && size_fault.operand != INDEX_NONE)
            report_bad_index(gate, size_fault);
        spans.finish(ok && !has_bad_size);
    }

  private:
    // `size` comes in as the most that is allowed.
    static DEVICE void bound_size(const quant_view &sizes, int group, int axis, int &size,
                                  index_fault &fault) {
        const int64_t given = read_index(sizes, group, axis);
        if (given < 0 || given > size)
            fault = {INDEX_SIZES, 2, {group, axis}, given, 0, size};
        else
            size = int(given);
    }

    // For every thread together: whether this is the first with `is_bad`. `none` says if there is no such.
    DEVICE bool is_first(bool is_bad, bool &none) {
        Counts bad = {};
        const int before = scan.add(bad, {is_bad, 0}).first;
        none = bad.first == 0;
        return is_bad && before == 0;
    }

    int64_t ends[PORTABLE_THREADS];
    BlockScan scan;
};
