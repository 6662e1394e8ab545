//! The entry points, which work on bytes and widths.
//!
//! Each has a first parameter, `here`: in a kernel the module's state, and on the host the name of
//! the function that the program called. A body is a path in `oxshmem-abi` and in the bindings'
//! `rocshmem`. It gets a group if the row has several scopes. `CTX` and `TILE` stand for several
//! parameters, which the body gets as one value.

use super::routing::device_functions;
use super::{Callers, by_side, rows, split_declaration};

const UNTYPED: &str = "
    htwg void put(CTX, void *dest, const void *source, size_t bytes, int pe, int nbi) => rma::put
    htwg void get(CTX, void *dest, const void *source, size_t bytes, int pe, int nbi) => rma::get
    htwg void put_signal(CTX, void *dest, const void *source, size_t bytes, void *word, uint64_t value, int op, int pe, int nbi) => rma::put_signal
    ht   void signal(CTX, void *word, uint64_t value, int op, int pe) => rma::signal
    ht   void *ptr(const void *address, int pe) => rma::ptr
    htwg uint64_t signal_fetch(const void *word) => wait::signal_fetch
    twg  void send(CTX, void *slot, const void *source, size_t bytes, int flag, int pe) => message::send
    twg  void receive(void *dest, const void *slot, size_t bytes, int flag) => message::receive

    ht   void fence(CTX) => context::fence
    ht   void quiet(CTX) => context::quiet
    t    void threadfence_system() => context::threadfence_system
    hg   int create_context(rocshmem_team_t team, rocshmem_ctx_t *created) => context::create
    hg   void destroy_context(CTX) => context::destroy
    ht   rocshmem_team_t context_team(CTX) => context::team
    ht   int my_pe() => context::my_pe
    ht   int n_pes() => context::n_pes
    ht   int team_my_pe(rocshmem_team_t team) => context::team_my_pe
    ht   int team_n_pes(rocshmem_team_t team) => context::team_n_pes
    ht   int translate_pe(rocshmem_team_t from, int rank, rocshmem_team_t to) => context::translate_pe
    t    int job_needs_network() => far::job
    t    int atomics_need_network() => far::atomics
    t    int pe_needs_network(CTX, int pe) => far::pe
    t    int team_needs_network(rocshmem_team_t team) => far::team

    htwg void barrier(CTX, rocshmem_team_t team) => collective::barrier
    htwg void sync(rocshmem_team_t team) => collective::sync
    hwg  int broadcast(rocshmem_team_t team, void *dest, const void *source, size_t bytes, int root) => collective::broadcast
    wg   int fcollect(rocshmem_team_t team, void *dest, const void *source, size_t bytes) => collective::fcollect
    wg   int alltoall(rocshmem_team_t team, void *dest, const void *source, size_t bytes) => collective::alltoall
    g    void alltoallv(rocshmem_team_t team, void *dest, const size_t *dest_counts, const size_t *dest_starts, const void *source, const size_t *source_counts, const size_t *source_starts, size_t size) => collective::alltoallv
    h    void broadcast_active_set(void *dest, const void *source, size_t bytes, int root, int start, int log_stride, int size, void *sync_array) => collective::broadcast_active_set

    twg  int tile_put(CTX, TILE, int pe) => tile::put
    twg  int tile_get(CTX, TILE, int pe) => tile::get
    twg  int tile_allgather(rocshmem_team_t team, TILE) => tile::allgather
    twg  int tile_broadcast(rocshmem_team_t team, TILE, int root) => tile::broadcast
    twg  int tile_reduce(rocshmem_team_t team, TILE, int root, int op, uint64_t flags) => tile::reduce

    h    void init() => setup::init
    h    int init_with_id(int rank, int size, const void *id) => setup::init_with_id
    h    int init_with_mpi(const void *communicator) => setup::init_with_mpi
    h    int new_id(void *id) => setup::new_id
    h    void finalize() => setup::finalize
    h    void global_exit(int status) => setup::global_exit
    h    int backend() => setup::backend
    h    void dump_stats() => setup::dump_stats
    h    void reset_stats() => setup::reset_stats
    h    void add_module(const char *build, int has_network, fill_t fill) => module::add
    h    void remove_module(fill_t fill) => module::remove
    h    int fill_loaded_module(void *module, void *stream) => module::fill_loaded

    h    void *malloc(size_t size) => memory::malloc
    h    void *calloc(size_t count, size_t size) => memory::calloc
    h    void *align(size_t alignment, size_t size) => memory::align
    h    void free(void *block) => memory::free
    h    int register_local(void *start, size_t bytes) => memory::register_local
    h    int unregister_local(void *start) => memory::unregister_local
    h    void unregister_all_local() => memory::unregister_all_local
    h    void *register_symmetric(void *start, size_t bytes) => memory::register_symmetric
    h    int unregister_symmetric(void *alias) => memory::unregister_symmetric

    h    int split_strided(rocshmem_team_t parent, int start, int stride, int size, rocshmem_team_t *made) => team::split_strided
    h    int split_2d(rocshmem_team_t parent, int width, rocshmem_team_t *row, rocshmem_team_t *column) => team::split_2d
    h    void destroy_team(rocshmem_team_t team) => team::destroy

    h    void put_on_stream(void *dest, const void *source, size_t bytes, int pe, void *stream) => stream::put
    h    void get_on_stream(void *dest, const void *source, size_t bytes, int pe, void *stream) => stream::get
    h    void put_signal_on_stream(void *dest, const void *source, size_t bytes, void *word, uint64_t value, int op, int pe, void *stream) => stream::put_signal
    h    void signal_on_stream(void *word, uint64_t value, int op, int pe, void *stream) => stream::signal
    h    void wait_on_stream(void *word, int cmp, uint64_t value, void *stream) => stream::wait
    h    void quiet_on_stream(void *stream) => stream::quiet
    h    void barrier_on_stream(rocshmem_team_t team, void *stream) => stream::barrier
    h    void sync_on_stream(rocshmem_team_t team, void *stream) => stream::sync
    h    void broadcast_on_stream(rocshmem_team_t team, void *dest, const void *source, size_t bytes, int root, void *stream) => stream::broadcast
    h    void alltoall_on_stream(rocshmem_team_t team, void *dest, const void *source, size_t bytes, void *stream) => stream::alltoall
";

const FOR_EACH_WIDTH: &str = "
    ht   void p(CTX, void *dest, uint64_t bits, int pe) => rma::p
    ht   uint64_t g(CTX, const void *source, int pe) => rma::g
    hwg  int reduce(rocshmem_team_t team, void *dest, const void *source, size_t count, int op, int number) => collective::reduce
    hwg  int reduce_scatter(rocshmem_team_t team, void *dest, const void *source, size_t count, int op, int number) => collective::reduce_scatter
    h    int reduce_on_stream(rocshmem_team_t team, void *dest, const void *source, size_t count, int op, int number, void *stream) => stream::reduce
";

const FOR_EACH_ATOMIC_WIDTH: &str = "
    ht   uint64_t atomic(CTX, const void *word, int op, uint64_t value, uint64_t expected, int pe) => rma::atomic
    ht   void post(CTX, void *word, int op, uint64_t value, int pe) => rma::post
";

const FOR_EACH_SCALAR: &str = "
    ht   uint64_t wait_until(void *word, int cmp, uint64_t bits) => wait::until
    ht   int test(void *word, int cmp, uint64_t bits) => wait::test
    ht   void wait_all(void *words, size_t count, const int *excluded, int cmp, uint64_t bits, const void *values) => wait::all
    ht   size_t wait_any(void *words, size_t count, const int *excluded, int cmp, uint64_t bits, const void *values) => wait::any
    ht   size_t wait_some(void *words, size_t count, size_t *indices, const int *excluded, int cmp, uint64_t bits, const void *values) => wait::some
    ht   int wait_all_timeout(void *words, size_t count, const int *excluded, int cmp, uint64_t bits, const void *values, uint64_t limit_ns) => deadline::all
    ht   size_t wait_any_timeout(void *words, size_t count, const int *excluded, int cmp, uint64_t bits, const void *values, uint64_t limit_ns) => deadline::any
    ht   size_t wait_some_timeout(void *words, size_t count, size_t *indices, const int *excluded, int cmp, uint64_t bits, const void *values, uint64_t limit_ns) => deadline::some
";

/// Each table, and the Rust types that it is made for.
const TABLES: [(&str, &str); 4] = [
    (UNTYPED, ""),
    (FOR_EACH_WIDTH, "u8 u16 u32 u64"),
    (FOR_EACH_ATOMIC_WIDTH, "u32 u64"),
    (FOR_EACH_SCALAR, "i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64"),
];

/// What stands for several parameters, the Rust type that gathers them, and the parameters.
const BUNDLES: [(&str, &str, &str); 2] = [
    ("CTX", "ContextHandle", "void *identity, void *numbering"),
    (
        "TILE",
        "tile::Tile",
        "void *dest, const void *source, const size_t *dest_strides, const size_t *source_strides, \
         const size_t *start, const size_t *boundary, int axes, size_t element_size",
    ),
];

/// One entry point.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) callers: Callers,
    pub(super) name: String,
    pub(super) returns: &'static str,
    /// The type and the name of each, `here` too.
    pub(super) parameters: Vec<(&'static str, &'static str)>,
    has_group: bool,
    pub(super) body: String,
    /// What the body gets for the parameters after `here`, each with a comma.
    arguments: String,
}

pub(super) fn entries() -> Vec<Entry> {
    let mut entries = Vec::new();
    for (table, types) in TABLES {
        for (row, rust) in rows_for_types(table, types) {
            let mut parameters = vec![("const void *", "here")];
            let mut arguments = String::new();
            for declaration in row.parameters.split(", ").filter(|text| !text.is_empty()) {
                let bundle = BUNDLES.iter().find(|bundle| bundle.0 == declaration);
                let list = bundle.map_or(declaration, |bundle| bundle.2);
                let added: Vec<_> = list.split(", ").map(split_declaration).collect();
                let names = added.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(", ");
                arguments += &match bundle {
                    Some((_, gathered, _)) => format!("{gathered} {{ {names} }}, "),
                    None => format!("{names}, "),
                };
                parameters.extend(added);
            }
            let (suffix, generic) = match rust {
                "" => Default::default(),
                _ => (format!("_{rust}"), format!("::<{rust}>")),
            };
            entries.extend(Callers::parse(row.letters).map(|callers| Entry {
                callers,
                name: format!("oxshmem_{}{suffix}{}", row.name, callers.suffix()),
                returns: row.returns,
                parameters: parameters.clone(),
                has_group: row.letters.contains('g'),
                body: format!("{}{generic}", row.body),
                arguments: arguments.clone(),
            }));
        }
    }
    entries
}

fn rows_for_types(
    table: &'static str,
    types: &'static str,
) -> impl Iterator<Item = (super::Row<'static>, &'static str)> {
    types.split(' ').flat_map(move |rust| rows(table).map(move |row| (row, rust)))
}

fn rust_type(c: &str) -> String {
    let c = c.trim_end();
    if let Some(target) = c.strip_suffix('*') {
        return match target.strip_prefix("const ") {
            Some(target) => format!("*const {}", rust_type(target)),
            None => format!("*mut {}", rust_type(target)),
        };
    }
    match c {
        "void" | "char" => "u8",
        "int" => "i32",
        "uint64_t" => "u64",
        "size_t" => "usize",
        "rocshmem_team_t" => "TeamHandle",
        "rocshmem_ctx_t" => "ContextHandle",
        "fill_t" => "module::Fill",
        _ => panic!("an entry point uses the unknown type {c}"),
    }
    .into()
}

impl Entry {
    pub(super) fn prototype(&self) -> String {
        let list: Vec<_> = self.parameters.iter().map(|(c, name)| format!("{c}{name}")).collect();
        format!("{}{}({})", self.returns, self.name, list.join(", "))
    }

    /// The exported function, whose `here` has type `here`. After the statements `first`, it passes
    /// the body `arguments`.
    fn export(&self, here: &str, first: &str, arguments: &str) -> String {
        let Self { name, body, .. } = self;
        let parameters = self.parameters[1..].iter();
        let parameters: String =
            parameters.map(|(c, name)| format!(", {name}: {}", rust_type(c))).collect();
        let returns = match self.returns {
            "void " => String::new(),
            c => format!(" -> {}", rust_type(c)),
        };
        format!(
            "#[unsafe(no_mangle)]
unsafe extern \"C\" fn {name}(here: {here}{parameters}){returns} {{
    // SAFETY: the program keeps rocSHMEM's promises for the function that it called.
    unsafe {{ {first}{body}({arguments}) }}
}}
"
        )
    }
}

/// The C++ declarations.
pub(super) fn declarations() -> String {
    let declare = |entry: Entry| {
        (entry.callers, format!("{}{} OXSHMEM_NO_PLT;\n", entry.callers.space(), entry.prototype()))
    };
    let (host, others): (Vec<_>, _) =
        entries().into_iter().partition(|entry| entry.callers == Callers::Host);
    format!(
        "{}#ifndef OXSHMEM_INLINE_PTX\n{}#endif\n",
        host.into_iter().map(|entry| declare(entry).1).collect::<String>(),
        by_side(others.into_iter().map(declare))
    )
}

/// The Rust source of the entry points in kernels.
pub fn device_exports() -> String {
    let export = |entry: Entry| {
        let group = match entry.callers {
            _ if !entry.has_group => "",
            Callers::Wave => "Wave, ",
            Callers::Workgroup => "Workgroup, ",
            _ => "Thread, ",
        };
        let (condition, here) = match entry.is_far() {
            true => ("#[cfg(feature = \"ro\")]\n", format!("*const State<{}>", entry.route())),
            false => ("", "*const State".into()),
        };
        let first = format!("let state = load_constant(here); {}", entry.assumption());
        condition.to_owned()
            + &entry.export(&here, &first, &format!("&state, {group}{}", entry.arguments))
    };
    device_functions().map(export).collect()
}

/// The Rust source of the entry points on the host.
pub fn host_exports() -> String {
    let host = entries().into_iter().filter(|entry| entry.callers.has_host());
    host.map(|entry| entry.export("Call", "", &format!("{}here", entry.arguments))).collect()
}

/// The names of the entry points on the host.
pub fn host_symbols() -> impl Iterator<Item = String> {
    entries().into_iter().filter(|entry| entry.callers.has_host()).map(|entry| entry.name)
}
