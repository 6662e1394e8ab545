//! The routines of `shmem.h`: OpenSHMEM 1.6, with all that it and earlier versions deprecate.

use crate::element::{
    BITWISE_AMO, COMPLEX, Element, INTEGER, REAL, STANDARD_AMO, moved, set, untyped, wrapping,
};
use crate::routine::Table;

/// The parameters that name an active set.
pub const ACTIVE_SET: &str = "int PE_start, int logPE_stride, int PE_size";

/// The routines that Fortran has too, with the same parameters.
pub const SHARED_WITH_FORTRAN: &str = "
    void shmem_init(void) => setup::init
    void shmem_finalize(void) => setup::finalize
    void start_pes(int npes) => setup::start_pes
    void shmem_global_exit(int status) => setup::global_exit
    int shmem_my_pe(void) => query::my_pe
    int shmem_n_pes(void) => query::n_pes
    int shmem_pe_accessible(int pe) => query::pe_accessible
    int shmem_addr_accessible(const void *addr, int pe) => query::addr_accessible
    void *shmem_ptr(const void *dest, int pe) => query::ptr
    void shmem_info_get_version(int *major, int *minor) => query::version
    void shmem_[ctx_]fence(void) => context::fence
    void shmem_[ctx_]quiet(void) => context::quiet
    void shmem_barrier_all(void) => collective::barrier_all
    void shmem_sync_all(void) => collective::sync_all
    void shmem_barrier(int PE_start, int logPE_stride, int PE_size, long *pSync) => active_set::barrier
    void shmem_sync(int PE_start, int logPE_stride, int PE_size, long *pSync) => active_set::sync
    void shmem_set_lock(long *lock) => lock::set
    void shmem_clear_lock(long *lock) => lock::clear
    int shmem_test_lock(long *lock) => lock::test
    void shmem_clear_cache_inv(void) => hint::coherent_cache
    void shmem_set_cache_inv(void) => hint::coherent_cache
    void shmem_udcflush(void) => hint::coherent_cache
    void shmem_clear_cache_line_inv(void *dest) => hint::coherent_line
    void shmem_set_cache_line_inv(void *dest) => hint::coherent_line
    void shmem_udcflush_line(void *dest) => hint::coherent_line";

const UNTYPED: &str = "
    int shmem_init_thread(int requested, int *provided) => setup::init_thread
    void shmem_query_thread(int *provided) => query::thread_level
    void shmem_query_initialized(int *initialized) => query::initialized
    void shmem_info_get_name(char *name) => query::name
    int _my_pe(void) => query::my_pe
    int _num_pes(void) => query::n_pes
    void shmem_pcontrol(int level, ...) => hint::pcontrol

    void *shmem_malloc(size_t size) => memory::malloc
    void *shmem_malloc_with_hints(size_t size, long hints) => memory::malloc_with_hints
    void *shmem_calloc(size_t count, size_t size) => memory::calloc
    void *shmem_align(size_t alignment, size_t size) => memory::align
    void *shmem_realloc(void *ptr, size_t size) => memory::realloc
    void shmem_free(void *ptr) => memory::free
    void *shmalloc(size_t size) => memory::malloc
    void *shmemalign(size_t alignment, size_t size) => memory::align
    void *shrealloc(void *ptr, size_t size) => memory::realloc
    void shfree(void *ptr) => memory::free

    int shmem_team_my_pe(shmem_team_t team) => team::my_pe
    int shmem_team_n_pes(shmem_team_t team) => team::n_pes
    int shmem_team_get_config(shmem_team_t team, long config_mask, shmem_team_config_t *config) => team::get_config
    int shmem_team_translate_pe(shmem_team_t src_team, int src_pe, shmem_team_t dest_team) => team::translate_pe
    int shmem_team_split_strided(shmem_team_t parent_team, int start, int stride, int size, const shmem_team_config_t *config, long config_mask, shmem_team_t *new_team) => team::split_strided
    int shmem_team_split_2d(shmem_team_t parent_team, int xrange, const shmem_team_config_t *xaxis_config, long xaxis_mask, shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config, long yaxis_mask, shmem_team_t *yaxis_team) => team::split_2d
    void shmem_team_destroy(shmem_team_t team) => team::destroy
    void *shmem_team_ptr(shmem_team_t team, const void *dest, int pe) => team::ptr
    int shmem_team_sync(shmem_team_t team) => collective::sync

    int shmem_ctx_create(long options, shmem_ctx_t *ctx) => context::create
    int shmem_team_create_ctx(shmem_team_t team, long options, shmem_ctx_t *ctx) => context::create_on_team
    void shmem_ctx_destroy(shmem_ctx_t ctx) => context::destroy
    int shmem_ctx_get_team(shmem_ctx_t ctx, shmem_team_t *team) => context::get_team
    void shmem_ctx_session_start(shmem_ctx_t ctx, long options, const shmem_ctx_session_config_t *config, long config_mask) => hint::session_start
    void shmem_ctx_session_stop(shmem_ctx_t ctx) => hint::session_stop
    void shmem_[ctx_]pe_quiet(const int *target_pes, size_t npes) => context::pe_quiet

    void shmem_[ctx_]signal_add(uint64_t *sig_addr, uint64_t signal, int pe) => signal::add
    void shmem_[ctx_]signal_set(uint64_t *sig_addr, uint64_t signal, int pe) => signal::set
    uint64_t shmem_signal_fetch(const uint64_t *sig_addr) => signal::fetch
    uint64_t shmem_signal_wait_until(uint64_t *sig_addr, int cmp, uint64_t cmp_value) => signal::wait_until";

/// Rows for contiguous transfers, whose names have `put` or `get` in place of `OP` in `stem`.
pub fn contiguous(stem: &str) -> String {
    let [put, get] = ["put", "get"].map(|operation| stem.replace("OP", operation));
    let parameters = "TYPE *dest, const TYPE *source, size_t nelems, int pe";
    format!(
        "void shmem_[ctx_]{put}({parameters}) => rma::put
        void shmem_[ctx_]{get}({parameters}) => rma::get
        void shmem_[ctx_]{put}_nbi({parameters}) => rma::put_nbi
        void shmem_[ctx_]{get}_nbi({parameters}) => rma::get_nbi"
    )
}

/// Like [`contiguous`], for transfers of spaced elements.
pub fn strided(stem: &str) -> String {
    let [iput, iget] = ["iput", "iget"].map(|operation| stem.replace("OP", operation));
    let parameters =
        "TYPE *dest, const TYPE *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe";
    format!(
        "void shmem_[ctx_]{iput}({parameters}) => rma::iput
        void shmem_[ctx_]{iget}({parameters}) => rma::iget"
    )
}

fn transfers(table: &mut Table) {
    table.typed(
        &set(&[INTEGER, REAL]),
        "void shmem_[ctx_]{T}_p(TYPE *dest, TYPE value, int pe) => rma::p
        TYPE shmem_[ctx_]{T}_g(const TYPE *source, int pe) => rma::g",
    );
    let typed = (moved(set(&[INTEGER, REAL])), "{T}_OP");
    let sized = (untyped("8=uint8 16=uint16 32=uint32 64=uint64 128=quad"), "OP{T}");
    let bytes = (untyped("mem=uint8"), "OP{T}");
    for (elements, stem) in [&typed, &sized, &bytes] {
        table.typed(elements, &contiguous(stem));
        let put = stem.replace("OP", "put");
        for suffix in ["", "_nbi"] {
            table.typed(elements, &format!("void shmem_[ctx_]{put}_signal{suffix}(TYPE *dest, const TYPE *source, size_t nelems, uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) => signal::put{suffix}"));
        }
    }
    for (elements, stem) in [&typed, &sized] {
        table.typed(elements, &strided(stem));
        for operation in ["ibput", "ibget"] {
            let name = stem.replace("OP", operation);
            table.typed(elements, &format!("void shmem_[ctx_]{name}(TYPE *dest, const TYPE *source, ptrdiff_t dst, ptrdiff_t sst, size_t bsize, size_t nblocks, int pe) => rma::{operation}"));
        }
    }
}

/// The atomics of OpenSHMEM 1.3 on integers.
pub const OLD_INTEGER_ATOMICS: &str = "
    TYPE shmem_{T}_cswap(TYPE *dest, TYPE cond, TYPE value, int pe) => atomic::compare_swap
    TYPE shmem_{T}_finc(TYPE *dest, int pe) => atomic::fetch_inc
    void shmem_{T}_inc(TYPE *dest, int pe) => atomic::inc
    TYPE shmem_{T}_fadd(TYPE *dest, TYPE value, int pe) => atomic::fetch_add
    void shmem_{T}_add(TYPE *dest, TYPE value, int pe) => atomic::add";

/// The atomics of OpenSHMEM 1.3 on integers and reals.
pub const OLD_EXTENDED_ATOMICS: &str = "
    TYPE shmem_{T}_fetch(const TYPE *source, int pe) => atomic::fetch
    void shmem_{T}_set(TYPE *dest, TYPE value, int pe) => atomic::set
    TYPE shmem_{T}_swap(TYPE *dest, TYPE value, int pe) => atomic::swap";

fn atomics(table: &mut Table) {
    let (standard, bitwise) = (set(&[STANDARD_AMO]), set(&[BITWISE_AMO]));
    let extended = set(&[STANDARD_AMO, "float double"]);
    let with_value = "TYPE *dest, TYPE value, int pe";
    let fetching = [
        (&extended, "fetch", "const TYPE *source, int pe"),
        (&extended, "swap", with_value),
        (&standard, "compare_swap", "TYPE *dest, TYPE cond, TYPE value, int pe"),
        (&standard, "fetch_inc", "TYPE *dest, int pe"),
        (&standard, "fetch_add", with_value),
        (&bitwise, "fetch_and", with_value),
        (&bitwise, "fetch_or", with_value),
        (&bitwise, "fetch_xor", with_value),
    ];
    for (elements, name, parameters) in fetching {
        let rows = format!(
            "TYPE shmem_[ctx_]{{T}}_atomic_{name}({parameters}) => atomic::{name}
            void shmem_[ctx_]{{T}}_atomic_{name}_nbi(TYPE *fetch, {parameters}) => atomic::{name}_nbi"
        );
        table.typed(elements, &rows);
    }
    let updating = [
        (&extended, "set", with_value),
        (&standard, "inc", "TYPE *dest, int pe"),
        (&standard, "add", with_value),
        (&bitwise, "and", with_value),
        (&bitwise, "or", with_value),
        (&bitwise, "xor", with_value),
    ];
    for (elements, name, parameters) in updating {
        table.typed(
            elements,
            &format!("void shmem_[ctx_]{{T}}_atomic_{name}({parameters}) => atomic::{name}"),
        );
    }
    // The old names had fewer types, but other libraries accept all.
    table.typed(&standard, OLD_INTEGER_ATOMICS);
    table.typed(&extended, OLD_EXTENDED_ATOMICS);
    table.typed(&set(&["long"]), "TYPE shmem_swap(TYPE *dest, TYPE value, int pe) => atomic::swap");
}

/// The waits of OpenSHMEM 1.3.
pub const SINGLE_WAITS: &str = "
    void shmem_{T}_wait_until(TYPE *ivar, int cmp, TYPE cmp_value) => wait::wait_until
    void shmem_{T}_wait(TYPE *ivar, TYPE cmp_value) => wait::wait_for_change";

fn awaitable() -> Vec<Element> {
    set(&["short ushort", STANDARD_AMO])
}

/// Adds each of `routines` on arrays, a result and a name, with and without `_vector`. In `row`,
/// `NAME` stands for its name, `{V}` for that suffix and `ARRAY` for its parameters.
fn on_arrays(table: &mut Table, routines: &[(&str, &str)], row: &str) {
    for (returns, name) in routines {
        let indices = if name.ends_with("some") { "size_t *indices, " } else { "" };
        for (suffix, value) in [("", "TYPE cmp_value"), ("_vector", "const TYPE *cmp_values")] {
            let array =
                format!("TYPE *ivars, size_t nelems, {indices}const int *status, int cmp, {value}");
            let row = row.replace("NAME", name).replace("{V}", suffix).replace("ARRAY", &array);
            table.typed(&awaitable(), &format!("{returns} {row}"));
        }
    }
}

fn waits(table: &mut Table) {
    table.typed(&awaitable(), SINGLE_WAITS);
    table.typed(&set(&["long"]), &SINGLE_WAITS.replace("{T}_", ""));
    table.typed(
        &awaitable(),
        "int shmem_{T}_test(TYPE *ivar, int cmp, TYPE cmp_value) => wait::test",
    );
    let routines = [
        ("void", "wait_until_all"),
        ("size_t", "wait_until_any"),
        ("size_t", "wait_until_some"),
        ("int", "test_all"),
        ("size_t", "test_any"),
        ("size_t", "test_some"),
    ];
    on_arrays(table, &routines, "shmem_{T}_NAME{V}(ARRAY) => wait::NAME");
}

/// Every function that `shmemx.h` declares.
pub fn extensions() -> Table {
    let mut table = Table::default();
    table.plain("int shmemx_signal_wait_until_timeout(uint64_t *sig_addr, int cmp, uint64_t cmp_value, uint64_t timeout_ns) => deadline::wait_until");
    table.typed(&awaitable(), "int shmemx_{T}_wait_until_timeout(TYPE *ivar, int cmp, TYPE cmp_value, uint64_t timeout_ns) => deadline::wait_until");
    let routines =
        [("int", "wait_until_all"), ("size_t", "wait_until_any"), ("size_t", "wait_until_some")];
    let row = "shmemx_{T}_NAME{V}_timeout(ARRAY, uint64_t timeout_ns) => deadline::NAME";
    on_arrays(&mut table, &routines, row);
    table
}

/// Rows for the collectives that move data over an active set.
pub fn active_set_moves() -> String {
    let (buffers, set) = ("TYPE *dest, const TYPE *source", format!("{ACTIVE_SET}, long *pSync"));
    format!(
        "void shmem_broadcast{{T}}({buffers}, size_t nelems, int PE_root, {set}) => active_set::broadcast
        void shmem_collect{{T}}({buffers}, size_t nelems, {set}) => active_set::collect
        void shmem_fcollect{{T}}({buffers}, size_t nelems, {set}) => active_set::fcollect
        void shmem_alltoall{{T}}({buffers}, size_t nelems, {set}) => active_set::alltoall
        void shmem_alltoalls{{T}}({buffers}, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, {set}) => active_set::alltoalls"
    )
}

/// The row for the reduction by `operator` over an active set.
pub fn to_all(operator: &str) -> String {
    let name = operator.to_lowercase();
    format!(
        "void shmem_{{T}}_{name}_to_all(TYPE *dest, const TYPE *source, int nreduce, {ACTIVE_SET}, TYPE *pWrk, long *pSync) => active_set::reduce({operator})"
    )
}

fn collectives(table: &mut Table) {
    let buffers = "shmem_team_t team, TYPE *dest, const TYPE *source";
    for (name, rest) in [
        ("broadcast", "size_t nelems, int PE_root"),
        ("collect", "size_t nelems"),
        ("fcollect", "size_t nelems"),
        ("alltoall", "size_t nelems"),
        ("alltoalls", "ptrdiff_t dst, ptrdiff_t sst, size_t nelems"),
    ] {
        let tail = format!("({buffers}, {rest}) => collective::{name}");
        table.typed(&moved(set(&[INTEGER, REAL])), &format!("int shmem_{{T}}_{name}{tail}"));
        table.typed(&untyped("mem=uint8"), &format!("int shmem_{name}{{T}}{tail}"));
    }
    table.typed(&untyped("32=uint32 64=uint64"), &active_set_moves());

    // Versions of the standard disagree on which integers have which reduction, so all have all.
    let numbers = wrapping(set(&[INTEGER, REAL, COMPLEX]));
    let operators: [(&[_], _); 3] = [
        (&["And", "Or", "Xor"], wrapping(set(&[INTEGER]))),
        (&["Max", "Min"], set(&[INTEGER, REAL])),
        (&["Sum", "Prod"], numbers.clone()),
    ];
    for (operators, elements) in operators {
        for operator in operators {
            let name = operator.to_lowercase();
            table.typed(&elements, &format!("int shmem_{{T}}_{name}_reduce({buffers}, size_t nreduce) => collective::reduce({operator})"));
            let first = table.0.len();
            table.typed(&elements, &to_all(operator));
            table.0[first..].iter_mut().for_each(|routine| routine.generic = None);
        }
    }
    for scan in ["inscan", "exscan"] {
        table.typed(
            &numbers,
            &format!("int shmem_{{T}}_sum_{scan}({buffers}, size_t nelems) => collective::{scan}"),
        );
    }
}

/// Every function that `shmem.h` declares.
pub fn table() -> Table {
    let mut table = Table::default();
    table.plain(SHARED_WITH_FORTRAN);
    table.plain(UNTYPED);
    transfers(&mut table);
    atomics(&mut table);
    waits(&mut table);
    collectives(&mut table);
    table
}
