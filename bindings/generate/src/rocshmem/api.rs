//! rocSHMEM's names, less the prefix `rocshmem_`. `function` explains the notation.

use super::function::{Function, expand};
use crate::element::{BITWISE_AMO, INTEGER, STANDARD_AMO, set};

const REAL: &str = "float double half bfloat16";

const UNTYPED: &str = "
    h    void init() => @init()
    h    int get_uniqueid(rocshmem_uniqueid_t *uid) => @new_id(uid)
    h    void finalize() => @finalize()
    h    void global_exit(int status) => @global_exit(status)
    h    BackendType query_backend_type() => static_cast<BackendType>(@backend())
    h    void dump_stats() => @dump_stats()
    h    void reset_stats() => @reset_stats()
    h    int hipmodule_init(void *module, void *stream = nullptr) => @fill_loaded_module(module, stream)
    h    void *get_device_ctx() => rocshmem_ctx_t{CTX}.ctx_opaque
    ht   void query_thread(int *provided) => *provided = ROCSHMEM_THREAD_MULTIPLE
    t    void wg_init() => (void)0
    t    void wg_init_thread(int requested, int *provided) => *provided = ROCSHMEM_THREAD_MULTIPLE
    t    void wg_finalize() => (void)0
    ht   int my_pe() => @my_pe()
    ht   int n_pes() => @n_pes()
    ht   int ctx_my_pe(rocshmem_ctx_t ctx) => @team_my_pe(@context_team(CTX))
    ht   int ctx_n_pes(rocshmem_ctx_t ctx) => @team_n_pes(@context_team(CTX))

    h    void *malloc(size_t size) => @malloc(size)
    h    void *calloc(size_t count, size_t size) => @calloc(count, size)
    h    void *align(size_t alignment, size_t size) => @align(alignment, size)
    h    void free(void *ptr) => @free(ptr)
    ht   void *ptr(const void *dest, int pe) => @ptr(dest, pe)
    h    int buffer_register(void *addr, size_t length) => @register_local(addr, length)
    h    int buffer_unregister(void *addr) => @unregister_local(addr)
    h    void buffer_unregister_all() => @unregister_all_local()
    h    void *buffer_register_symmetric(void *addr, size_t length) => @register_symmetric(addr, length)
    h    int buffer_unregister_symmetric(void *addr) => @unregister_symmetric(addr)

    h    int ctx_create(int64_t options, rocshmem_ctx_t *created) => @create_context(ROCSHMEM_TEAM_WORLD, created)
    h    int team_create_ctx(rocshmem_team_t team, long options, rocshmem_ctx_t *created) => @create_context(team, created)
    h    void ctx_destroy(rocshmem_ctx_t ctx) => @destroy_context(CTX)
    g    int wg_ctx_create(int64_t options, rocshmem_ctx_t *created) => @create_context_wg(ROCSHMEM_TEAM_WORLD, created)
    g    int wg_team_create_ctx(rocshmem_team_t team, long options, rocshmem_ctx_t *created) => @create_context_wg(team, created)
    g    void wg_ctx_destroy(rocshmem_ctx_t *ctx) => @destroy_context_wg(ctx->ctx_opaque, ctx->team_opaque)

    ht   int team_my_pe(rocshmem_team_t team) => @team_my_pe(team)
    ht   int team_n_pes(rocshmem_team_t team) => @team_n_pes(team)
    ht   int team_translate_pe(rocshmem_team_t src_team, int src_pe, rocshmem_team_t dest_team) => @translate_pe(src_team, src_pe, dest_team)
    h    int team_split_strided(rocshmem_team_t parent, int start, int stride, int size, const rocshmem_team_config_t *config, long mask, rocshmem_team_t *team) => @split_strided(parent, start, stride, size, team)
    h    int team_split_2d(rocshmem_team_t parent, int xrange, const rocshmem_team_config_t *xconfig, long xmask, rocshmem_team_t *xteam, const rocshmem_team_config_t *yconfig, long ymask, rocshmem_team_t *yteam) => @split_2d(parent, xrange, xteam, yteam)
    h    void team_destroy(rocshmem_team_t team) => @destroy_team(team)

    ht   void [ctx_]fence() => @fence(CTX)
    ht   void [ctx_]fence(int pe) => @fence(CTX)
    j    void fence_pe(int pe) => @fence(CTX)
    ht   void [ctx_]quiet() => @quiet(CTX)
    ht   void [ctx_]pe_quiet(const int *target_pes, size_t npes) => @quiet(CTX)
    t    void [ctx_]threadfence_system() => @threadfence_system()

    ht   void [ctx_]signal_set(uint64_t *sig_addr, uint64_t signal, int pe) => @signal(CTX, sig_addr, signal, ROCSHMEM_SIGNAL_SET, pe)
    ht   void [ctx_]signal_add(uint64_t *sig_addr, uint64_t signal, int pe) => @signal(CTX, sig_addr, signal, ROCSHMEM_SIGNAL_ADD, pe)
    htwg uint64_t signal_fetch{S}(const uint64_t *sig_addr) => @signal_fetch{S}(sig_addr)
    ht   uint64_t signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value) => @wait_until_u64(sig_addr, cmp, cmp_value)
    ht   int signal_wait_until_timeout(uint64_t *sig_addr, int cmp, uint64_t cmp_value, uint64_t timeout_ns) => @wait_all_timeout_u64(sig_addr, 1, nullptr, cmp, cmp_value, nullptr, timeout_ns)
    twg  void [ctx_]message_send{S}(uint64_t *slot, const void *source, size_t bytes, uint32_t flag, int pe) => @send{S}(CTX, slot, source, bytes, static_cast<int>(flag), pe)
    twg  void message_receive{S}(void *dest, const uint64_t *slot, size_t bytes, uint32_t flag) => @receive{S}(dest, slot, bytes, static_cast<int>(flag))

    htwg void barrier_all{S}() => @barrier{S}(CTX, ROCSHMEM_TEAM_WORLD)
    htwg void barrier{S}() => @barrier{S}(CTX, ROCSHMEM_TEAM_WORLD)
    htwg void [ctx_]barrier{S}(rocshmem_team_t team) => @barrier{S}(CTX, team)
    htwg void sync_all{S}() => @sync{S}(ROCSHMEM_TEAM_WORLD)
    htwg void team_sync{S}(rocshmem_team_t team) => @sync{S}(team)
    htwg void ctx_sync{S}(rocshmem_ctx_t ctx, rocshmem_team_t team) => @sync{S}(team)

    h    void barrier_all_on_stream(void *stream) => @barrier_on_stream(ROCSHMEM_TEAM_WORLD, OXSHMEM_STREAM(stream))
    h    void sync_all_on_stream(void *stream) => @sync_on_stream(ROCSHMEM_TEAM_WORLD, OXSHMEM_STREAM(stream))
    h    void barrier_on_stream(rocshmem_team_t team, void *stream) => @barrier_on_stream(team, OXSHMEM_STREAM(stream))
    h    void team_sync_on_stream(rocshmem_team_t team, void *stream) => @sync_on_stream(team, OXSHMEM_STREAM(stream))
    h    void quiet_on_stream(void *stream) => @quiet_on_stream(OXSHMEM_STREAM(stream))
    h    void putmem_on_stream(void *dest, const void *source, size_t nelems, int pe, void *stream) => @put_on_stream(dest, source, nelems, pe, OXSHMEM_STREAM(stream))
    h    void getmem_on_stream(void *dest, const void *source, size_t nelems, int pe, void *stream) => @get_on_stream(dest, source, nelems, pe, OXSHMEM_STREAM(stream))
    h    void putmem_signal_on_stream(void *dest, const void *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe, void *stream) => @put_signal_on_stream(dest, source, nelems, sig_addr, signal, sig_op, pe, OXSHMEM_STREAM(stream))
    h    void signal_set_on_stream(uint64_t *sig_addr, uint64_t signal, int pe, void *stream) => @signal_on_stream(sig_addr, signal, ROCSHMEM_SIGNAL_SET, pe, OXSHMEM_STREAM(stream))
    h    void signal_add_on_stream(uint64_t *sig_addr, uint64_t signal, int pe, void *stream) => @signal_on_stream(sig_addr, signal, ROCSHMEM_SIGNAL_ADD, pe, OXSHMEM_STREAM(stream))
    h    void signal_wait_until_on_stream(uint64_t *sig_addr, int cmp, uint64_t cmp_value, void *stream) => @wait_on_stream(sig_addr, cmp, cmp_value, OXSHMEM_STREAM(stream))
    h    void alltoallmem_on_stream(rocshmem_team_t team, void *dest, const void *source, size_t size, void *stream) => @alltoall_on_stream(team, dest, source, size, OXSHMEM_STREAM(stream))
    h    void broadcastmem_on_stream(rocshmem_team_t team, void *dest, const void *source, size_t nelems, int pe_root, void *stream) => @broadcast_on_stream(team, dest, source, nelems, pe_root, OXSHMEM_STREAM(stream))
";

/// Each has a form on bytes too, with `mem` in its name and no `{T}_`.
const MOVES: &str = "
    htwg void [ctx_]{T}_put{mem}[_nbi]{S}(TYPE *dest, const TYPE *source, size_t nelems, int pe) => @put{S}(CTX, dest, source, BYTES, pe, NBI)
    htwg void [ctx_]{T}_get{mem}[_nbi]{S}(TYPE *dest, const TYPE *source, size_t nelems, int pe) => @get{S}(CTX, dest, source, BYTES, pe, NBI)
    htwg void [ctx_]{T}_put{mem}_signal[_nbi]{S}(TYPE *dest, const TYPE *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) => @put_signal{S}(CTX, dest, source, BYTES, sig_addr, signal, sig_op, pe, NBI)
    hg   void [ctx_]{T}_broadcast{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems, int pe_root) => @broadcast{S}(team, dest, source, BYTES, pe_root)
    w    int [ctx_]{T}_broadcast{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems, int pe_root) => @broadcast{S}(team, dest, source, BYTES, pe_root)
    g    void [ctx_]{T}_alltoall{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems) => @alltoall{S}(team, dest, source, BYTES)
    w    int [ctx_]{T}_alltoall{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems) => @alltoall{S}(team, dest, source, BYTES)
    g    void [ctx_]{T}_fcollect{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems) => @fcollect{S}(team, dest, source, BYTES)
    w    int [ctx_]{T}_fcollect{mem}{S}(rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nelems) => @fcollect{S}(team, dest, source, BYTES)
";

const TYPED: &str = "
    ht   void [ctx_]{T}_p(TYPE *dest, TYPE value, int pe) => @p_{W}(CTX, dest, detail::to_bits(value), pe)
    ht   TYPE [ctx_]{T}_g(const TYPE *source, int pe) => detail::from_bits<TYPE>(@g_{W}(CTX, source, pe))
    g    void [ctx_]{T}_alltoallv_wg(rocshmem_team_t team, TYPE *dest, const size_t *dest_nelems, const size_t *dest_displs, const TYPE *source, const size_t *source_nelems, const size_t *source_displs) => @alltoallv_wg(team, dest, dest_nelems, dest_displs, source, source_nelems, source_displs, sizeof(TYPE))
    h    void ctx_{T}_broadcast(rocshmem_ctx_t ctx, TYPE *dest, const TYPE *source, size_t nelems, int pe_root, int pe_start, int log_pe_stride, int pe_size, long *p_sync) => @broadcast_active_set(dest, source, nelems * sizeof(TYPE), pe_root, pe_start, log_pe_stride, pe_size, p_sync)
    ht   void {T}_wait_until(TYPE *ivars, int cmp, TYPE val) => @wait_until_{K}(ivars, cmp, detail::to_bits(val))
    ht   int {T}_wait_until_timeout(TYPE *ivars, int cmp, TYPE val, uint64_t timeout_ns) => @wait_all_timeout_{K}(ivars, 1, nullptr, cmp, detail::to_bits(val), nullptr, timeout_ns)
    ht   int {T}_test(TYPE *ivars, int cmp, TYPE val) => @test_{K}(ivars, cmp, detail::to_bits(val))
";

/// Made for each of [`OPERANDS`].
const WAITS_ON_ARRAYS: &str = "
    ht   void {T}_wait_until_all{V}(TYPE *ivars, size_t nelems, const int *status, int cmp, LAST) => @wait_all_{K}(ivars, nelems, status, cmp, OPERAND)
    ht   size_t {T}_wait_until_any{V}(TYPE *ivars, size_t nelems, const int *status, int cmp, LAST) => @wait_any_{K}(ivars, nelems, status, cmp, OPERAND)
    ht   size_t {T}_wait_until_some{V}(TYPE *ivars, size_t nelems, size_t *indices, const int *status, int cmp, LAST) => @wait_some_{K}(ivars, nelems, indices, status, cmp, OPERAND)
    ht   int {T}_wait_until_all{V}_timeout(TYPE *ivars, size_t nelems, const int *status, int cmp, LAST, uint64_t timeout_ns) => @wait_all_timeout_{K}(ivars, nelems, status, cmp, OPERAND, timeout_ns)
    ht   size_t {T}_wait_until_any{V}_timeout(TYPE *ivars, size_t nelems, const int *status, int cmp, LAST, uint64_t timeout_ns) => @wait_any_timeout_{K}(ivars, nelems, status, cmp, OPERAND, timeout_ns)
    ht   size_t {T}_wait_until_some{V}_timeout(TYPE *ivars, size_t nelems, size_t *indices, const int *status, int cmp, LAST, uint64_t timeout_ns) => @wait_some_timeout_{K}(ivars, nelems, indices, status, cmp, OPERAND, timeout_ns)
";

const OPERANDS: [[&str; 3]; 3] = [
    ["", "TYPE val", "detail::to_bits(val), nullptr"],
    ["_vector", "const TYPE *vals", "0, vals"],
    ["_vector", "TYPE val", "detail::to_bits(val), nullptr"],
];

const EXTENDED_ATOMICS: &str = "
    ht   TYPE [ctx_]{T}_atomic_fetch(const TYPE *source, int pe) => detail::from_bits<TYPE>(@atomic_{W}(CTX, source, detail::FETCH_WORD, 0, 0, pe))
    ht   void [ctx_]{T}_atomic_set(TYPE *dest, TYPE value, int pe) => @post_{W}(CTX, dest, detail::SWAP_WORD, detail::to_bits(value), pe)
    ht   TYPE [ctx_]{T}_atomic_swap(TYPE *dest, TYPE value, int pe) => detail::from_bits<TYPE>(@atomic_{W}(CTX, dest, detail::SWAP_WORD, detail::to_bits(value), 0, pe))
";

const STANDARD_ATOMICS: &str = "
    ht   TYPE [ctx_]{T}_atomic_compare_swap(TYPE *dest, TYPE cond, TYPE value, int pe) => detail::from_bits<TYPE>(@atomic_{W}(CTX, dest, detail::COMPARE_SWAP_WORD, detail::to_bits(value), detail::to_bits(cond), pe))
    ht   TYPE [ctx_]{T}_atomic_fetch_inc(TYPE *dest, int pe) => detail::from_bits<TYPE>(@atomic_{W}(CTX, dest, detail::ADD_WORD, 1, 0, pe))
    ht   void [ctx_]{T}_atomic_inc(TYPE *dest, int pe) => @post_{W}(CTX, dest, detail::ADD_WORD, 1, pe)
";

const UPDATES: &str = "
    ht   TYPE [ctx_]{T}_atomic_fetch_{OP}(TYPE *dest, TYPE value, int pe) => detail::from_bits<TYPE>(@atomic_{W}(CTX, dest, detail::OPERATOR_WORD, detail::to_bits(value), 0, pe))
    ht   void [ctx_]{T}_atomic_{OP}(TYPE *dest, TYPE value, int pe) => @post_{W}(CTX, dest, detail::OPERATOR_WORD, detail::to_bits(value), pe)
";

const REDUCTIONS: &str = "
    hwg  int ctx_{T}_{OP}_reduce{S}(rocshmem_ctx_t ctx, rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nreduce) => @reduce_{W}{S}(team, dest, source, nreduce, ROCSHMEM_OPERATOR, NUMBER)
    hwg  int ctx_{T}_{OP}_reduce_scatter{S}(rocshmem_ctx_t ctx, rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nreduce) => @reduce_scatter_{W}{S}(team, dest, source, nreduce, ROCSHMEM_OPERATOR, NUMBER)
    h    int ctx_{T}_{OP}_reduce_on_stream(rocshmem_ctx_t ctx, rocshmem_team_t team, TYPE *dest, const TYPE *source, size_t nreduce, void *stream) => @reduce_on_stream_{W}(team, dest, source, nreduce, ROCSHMEM_OPERATOR, NUMBER, OXSHMEM_STREAM(stream))
    j    int {T}_{OP}_reduce_wg(int team, TYPE *dest, const TYPE *source, int nreduce) => @reduce_{W}_wg(team == 0 ? ROCSHMEM_TEAM_WORLD : nullptr, dest, source, nreduce, ROCSHMEM_OPERATOR, NUMBER)
";

fn for_each(operators: &str, rows: &str) -> String {
    let spell = |name: &str| rows.replace("{OP}", name).replace("OPERATOR", &name.to_uppercase());
    operators.split(' ').map(spell).collect()
}

/// Every function but those of tiles and the few that the header's template spells itself.
pub(super) fn functions() -> Vec<Function> {
    let typed_moves = MOVES.replace("{mem}", "").replace("BYTES", "nelems * sizeof(TYPE)");
    let byte_moves = MOVES.replace("{T}_", "").replace("{mem}", "mem").replace("BYTES", "nelems");
    let waits = OPERANDS.map(|[suffix, last, operand]| {
        WAITS_ON_ARRAYS.replace("{V}", suffix).replace("LAST", last).replace("OPERAND", operand)
    });
    let typed: [(&[&str], String); 7] = [
        (&[INTEGER, REAL], typed_moves + TYPED + &waits.concat()),
        (&[STANDARD_AMO, "float double"], EXTENDED_ATOMICS.into()),
        (&[STANDARD_AMO], STANDARD_ATOMICS.into()),
        (&[STANDARD_AMO], for_each("add", UPDATES)),
        (&[BITWISE_AMO], for_each("and or xor", UPDATES)),
        (&[INTEGER, REAL], for_each("sum min max prod", REDUCTIONS)),
        (&[INTEGER], for_each("and or xor", REDUCTIONS)),
    ];
    let mut functions = expand(UNTYPED, None);
    functions.extend(expand(&byte_moves.replace("TYPE", "void"), None));
    for (lists, table) in typed {
        functions.extend(set(lists).iter().flat_map(|element| expand(&table, Some(element))));
    }
    functions
}
