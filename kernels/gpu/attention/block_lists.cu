// Copies and bounds block_indices into attention_schedule's block_lists. A block of threads sorts one list by
// marking its entries among a span of key blocks and counting the marks, then moves to the next span in use.
#include "kernels/gpu/attention/division.h"
#include "kernels/gpu/attention/views.h"
#include "kernels/gpu/portable/gate.h"

using namespace tile;

constexpr int WAVES = ATTENTION_STEP_THREADS / WAVE;
constexpr int THREAD_MARKS = sizeof(Vector), SPAN = ATTENTION_STEP_THREADS * THREAD_MARKS;
constexpr float NO_SPAN = ATTENTION_MAX_KEYS / SPAN;

// Counts are floats, as lanes exchange them, and exact.
struct ListMemory {
    alignas(Vector) uint8_t marks[SPAN];
    float counts[WAVES], next_spans[WAVES];
};

class BlockList {
  public:
    DEVICE BlockList(const attention_args &args, int64_t index)
        : problem(args.problem),
          to(args.schedule.block_lists + index * (problem.list_length + int64_t{1}) * sizeof(int32_t)) {
        at.head = peel(index, problem.heads);
        at.token = peel(index, args.schedule.query_blocks);
        at.sequence = int(index);
        const int token = at.token * problem.block_size, position = problem.keys - problem.queries + token;
        const int tokens = min(problem.block_size, problem.queries - token);
        first_seen = attention_first_key(&problem, position) / problem.block_size;
        end_seen = blocks_of(problem.causal ? position + tokens : problem.keys);
    }

    DEVICE void copy(const gate &gate, ListMemory &memory) {
        int count = 0;
        for (float span = 0; span != NO_SPAN;) {
            store_shared(memory.marks + thread() * THREAD_MARKS, Vector{});
            barrier();
            const float next = mark(gate, int(span), memory);
            barrier();
            span = collect(int(span), next, count, memory);
        }
        if (thread() == 0)
            store(to, min(count, problem.list_length));
    }

  private:
    DEVICE int blocks_of(int keys) const {
        return keys > 0 ? (keys - 1) / problem.block_size + 1 : 0;
    }

    // Returns the next span that this thread met.
    DEVICE float mark(const gate &gate, int span, ListMemory &memory) const {
        const int last = blocks_of(problem.keys) - 1;
        float next = NO_SPAN;
#pragma unroll 1
        for (uint32_t i = thread(); i < uint32_t(problem.list_length); i += ATTENTION_STEP_THREADS) {
            const int64_t block =
                load_index(problem.block_indices, offset_of(problem.block_indices, at, int(i)));
            if (block < -1 || block > last)
                report_bad_index(
                    gate,
                    {INDEX_BLOCK_INDICES, 4, {at.sequence, at.head, at.token, int(i)}, block, -1, last});
            if (block < first_seen || block >= end_seen)
                continue;
            if (int(block) / SPAN == span)
                store_shared<uint8_t>(memory.marks + int(block) % SPAN, 1);
            else if (int(block) / SPAN > span)
                next = min(next, float(int(block) / SPAN));
        }
        return next;
    }

    // Appends the marked blocks, and returns the next span that any thread met. Entries that change between
    // spans could mark more blocks than the list has room for.
    DEVICE float collect(int span, float next, int &count, ListMemory &memory) const {
        const uint8_t *marks = memory.marks + thread() * THREAD_MARKS;
        const Vector own = load_shared<Vector>(marks);
        float total = float((own.words[0] + own.words[1] + own.words[2] + own.words[3]) * 0x01010101 >> 24);
        float before = 0;
#pragma unroll
        for (int lanes = 1; lanes < WAVE; lanes *= 2) {
            const float others = shuffle_xor(total, lanes);
            before += lane() & lanes ? others : 0;
            total += others;
            next = min(next, shuffle_xor(next, lanes));
        }
        if (lane() == 0) {
            store_shared(memory.counts + wave(), total);
            store_shared(memory.next_spans + wave(), next);
        }
        barrier();
        int place = count + int(before);
#pragma unroll
        for (int w = 0; w < WAVES; w++) {
            const int in_wave = int(load_shared<float>(memory.counts + w));
            place += w < wave() ? in_wave : 0;
            count += in_wave;
            next = min(next, load_shared<float>(memory.next_spans + w));
        }
#pragma unroll 1
        for (int i = 0; i < THREAD_MARKS; i++)
            if (load_shared<uint8_t>(marks + i) && place < problem.list_length)
                store<int32_t>(to + ++place * sizeof(int32_t), span * SPAN + thread() * THREAD_MARKS + i);
        return next;
    }

    const attention_problem &problem;
    uint64_t to;
    Row at;                   // its token is a block of queries
    int first_seen, end_seen; // the key blocks that causality and the window leave to it
};

DEVICE void copy_block_lists(const gate &gate, const attention_args &args) {
    SHARED ListMemory memory;
    const int64_t lists = int64_t{args.problem.batch} * args.schedule.query_blocks * args.problem.heads;
    for_each_tile(gate, args.workers, lists, &memory,
                  [&](int64_t index) { BlockList(args, index).copy(gate, memory); });
}

KERNEL(attention_block_lists, ATTENTION_STEP_THREADS, 4, attention_args, copy_block_lists)
