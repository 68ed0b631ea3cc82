// The first launch of a problem with lengths or a block table: it copies and bounds them. Its workers copy
// the table, and one more block describes the sequences.
#include "kernels/gpu/attention/division.h"
#include "kernels/gpu/attention/views.h"
#include "kernels/gpu/portable/gate.h"

constexpr int THREADS = ATTENTION_STEP_THREADS;

struct Board {
    attention_tally tallies[THREADS];
    int32_t query_ends[THREADS];
};

DEVICE attention_tally add(attention_tally a, attention_tally b) {
    return {{a.items[0] + b.items[0], a.items[1] + b.items[1], a.items[2] + b.items[2]},
            a.partial_rows + b.partial_rows};
}

// Leaves each of the first `count` threads' running totals on the board, and returns this thread's.
DEVICE attention_tally scan(Board &board, attention_tally total, int count) {
    const int thread = tile::thread();
    tile::store_shared(&board.tallies[thread], total);
    tile::barrier();
#pragma unroll 1
    for (int distance = 1; distance < count; distance *= 2) {
        if (thread >= distance)
            total = add(total, tile::load_shared<attention_tally>(&board.tallies[thread - distance]));
        tile::barrier();
        tile::store_shared(&board.tallies[thread], total);
        tile::barrier();
    }
    return total;
}

DEVICE void store_sequence(uint64_t address, const attention_sequence &sequence) {
    struct Whole {
        tile::Vector parts[sizeof(attention_sequence) / sizeof(tile::Vector)];
    } whole = __builtin_bit_cast(Whole, sequence);
#pragma unroll
    for (unsigned i = 0; i < sizeof whole / sizeof(tile::Vector); i++)
        tile::store(address + i * sizeof(tile::Vector), whole.parts[i]);
}

class Describer {
  public:
    DEVICE Describer(const gate &gate, const attention_args &args, Board &board)
        : gate_(gate), args(args), problem(args.problem), board(board) {
        sequence.queries = -1; // like no other
    }

    // Where kernels overlap, a rehearsal on operands that are not final yet does most of the work ahead.
    DEVICE void run() {
#pragma unroll 1
        for (int first = tile::OVERLAPS_KERNELS ? -THREADS : 0; first < problem.batch; first += THREADS) {
            if (first == 0) {
                tile::wait_for_inputs();
                carried = {};
                carried_end = 0;
            }
            is_real = first >= 0 && !is_behind_a_stop(gate_);
            describe(first < 0 ? 0 : first);
        }
    }

  private:
    const gate &gate_;
    const attention_args &args;
    const attention_problem &problem;
    Board &board;
    bool is_real;
    attention_tally carried = {}, own = {};
    int carried_end = 0;
    attention_sequence sequence = {};

    // Reports a value outside its range, and returns the nearest one inside.
    DEVICE int32_t bounded(int operand, int position, int64_t value, int64_t least, int64_t most) const {
        if (value >= least && value <= most)
            return int32_t(value);
        if (is_real)
            report_bad_index(gate_, index_fault{operand, 1, {position}, value, least, most});
        return int32_t(value < least ? least : most);
    }

    DEVICE void divide(int number, int begin, int64_t unchecked_end, int64_t unchecked_keys) {
        const int least_end = number == problem.batch - 1 ? problem.queries : begin;
        const int queries =
            bounded(INDEX_Q_OFFSETS, number + 1, unchecked_end, least_end, problem.queries) - begin;
        int keys = bounded(INDEX_KV_LENS, number, unchecked_keys, 0, problem.keys);
        if (problem.block_table.dtype && !problem.pages) // there is no safe page to fall back on
            keys = 0;
        sequence.pages = pages_of(&args.schedule, number);
        sequence.first_query = begin;
        if (queries == sequence.queries && keys == sequence.keys)
            return;
        sequence.queries = queries;
        sequence.keys = keys;
        own = attention_divide(&args, &sequence);
    }

    // Each offset is read once, so the sequences never have more queries together than the call.
    DEVICE void describe(int first) {
        const int thread = tile::thread(), count = tile::min(THREADS, problem.batch - first);
        const int number = first + tile::min(thread, count - 1);
        const int64_t start = number ? 0 : load_entry(problem.q_offsets, 0, 0);
        const int64_t end = load_entry(problem.q_offsets, number + 1, problem.queries);
        const int64_t keys = load_entry(problem.kv_lens, number, problem.keys);
        tile::store_shared(&board.query_ends[thread], int32_t(end < 0 || end > problem.queries ? 0 : end));
        tile::barrier();
        if (thread < count) {
            const int begin =
                thread ? tile::load_shared<int32_t>(&board.query_ends[thread - 1]) : carried_end;
            bounded(INDEX_Q_OFFSETS, 0, start, 0, 0);
            divide(number, problem.q_offsets.dtype ? begin : 0, end, keys);
        }
        const attention_tally total = scan(board, thread ? own : add(carried, own), count);
        if (thread < count && is_real) {
            sequence.first_partial = total.partial_rows - own.partial_rows;
            store_sequence(args.schedule.sequences + number * sizeof sequence, sequence);
            tile::store(args.schedule.tallies + number * sizeof total, total);
        }
        carried = tile::load_shared<attention_tally>(&board.tallies[count - 1]);
        carried_end = tile::load_shared<int32_t>(&board.query_ends[count - 1]);
        tile::barrier();
    }
};

// By a second reading of the lengths. It only decides whether to complain: a bad page is never copied.
DEVICE bool is_in_use(const attention_problem &problem, int sequence, int entry) {
    const int64_t begin = load_entry(problem.q_offsets, sequence, 0);
    const int64_t end = load_entry(problem.q_offsets, sequence + 1, problem.queries);
    const int64_t keys = load_entry(problem.kv_lens, sequence, 0),
                  first_key = int64_t{entry} * problem.page_size;
    return begin >= 0 && begin < end && end <= problem.queries && first_key < keys && keys <= problem.keys &&
           first_key + problem.page_size > attention_first_key(&problem, int32_t(keys - (end - begin)));
}

DEVICE void copy_pages(const gate &gate, const attention_args &args, int64_t piece) {
    constexpr int EACH = ATTENTION_PAGE_TILE / THREADS;
    const attention_problem &problem = args.problem;
    const int64_t entries = int64_t{problem.batch} * args.schedule.table_width;
    const int64_t first = piece * ATTENTION_PAGE_TILE + tile::thread();
    auto place_of = [&](int i) {
        int64_t sequence = tile::min(first + i * THREADS, entries - 1);
        int entry = peel(sequence, args.schedule.table_width);
        return Row{int(sequence), entry, 0};
    };
    int64_t offsets[EACH], pages[EACH];
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        offsets[i] = offset_of(problem.block_table, place_of(i));
        tile::prefetch(problem.block_table.address +
                       offsets[i] * (problem.block_table.dtype == KILN_I32 ? 4 : 8));
    }
    tile::wait_for_inputs();
    const bool is_stopped = is_behind_a_stop(gate);
#pragma unroll
    for (int i = 0; i < EACH; i++)
        pages[i] = load_index(problem.block_table, offsets[i]);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (is_stopped || first + i * THREADS >= entries)
            break;
        const bool is_page = pages[i] >= 0 && pages[i] < problem.pages;
        tile::store(args.schedule.pages + (first + i * THREADS) * sizeof(int32_t),
                    int32_t(is_page ? pages[i] : 0));
        if (is_page)
            continue;
        const Row place = place_of(i);
        if (is_in_use(problem, place.sequence, place.token))
            report_bad_index(
                gate,
                index_fault{
                    INDEX_BLOCK_TABLE, 2, {place.sequence, place.token}, pages[i], 0, problem.pages - 1});
    }
}

DEVICE void prepare(const gate &gate, const attention_args &args) {
    SHARED Board board;
    const int64_t pieces = tile::divide_up<int64_t>(int64_t{args.problem.batch} * args.schedule.table_width,
                                                    ATTENTION_PAGE_TILE);
    tile::start_next_kernel();
    if (tile::block() < args.workers)
        for_each_early_tile(gate, args.workers, pieces, &board,
                            [&](int64_t piece) { copy_pages(gate, args, piece); });
    else
        Describer(gate, args, board).run();
}

KERNEL(attention_prepare, THREADS, 4, attention_args, prepare)
