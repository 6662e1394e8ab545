//! Generates the C, C++ and Fortran interfaces, and the functions behind them, from one table.

mod c_header;
pub mod config;
mod constant;
mod element;
mod export;
mod fortran;
mod openshmem;
pub mod rocshmem;
mod routine;

/// Every generated file, as a relative path and its text.
///
/// What is under `tree/` is installed as it is. `symbols.txt` lists what the library exports, and
/// the Rust files are part of the library.
pub fn files() -> Vec<(String, String)> {
    let (c, extensions, fortran) = (openshmem::table(), openshmem::extensions(), fortran::table());
    let mut exports = export::all(&routine::Table([&c.0[..], &extensions.0].concat()), &fortran);
    exports.symbols.extend(rocshmem::host_symbols());
    let wraps = fortran.0.iter().map(|routine| format!("-Wl,--wrap={}\n", routine.name));
    let fortran_header = fortran::header();
    let files = [
        ("exports.rs", exports.source),
        ("rocshmem.rs", rocshmem::host_exports()),
        ("constants.rs", constant::rust()),
        ("symbols.txt", exports.symbols.join("\n")),
        ("tree/include/shmem.h", c_header::shmem(&c)),
        ("tree/include/pshmem.h", c_header::pshmem(&c)),
        ("tree/include/shmemx.h", c_header::shmemx(&extensions)),
        ("tree/include/shmemx.fh", "! oxshmem has no Fortran extensions.\n".into()),
        ("tree/include/mpp/shmem.fh", fortran_header.clone()),
        ("tree/include/shmem.fh", fortran_header),
        ("tree/lib/oxshmem/no-underscoring.flags", wraps.collect()),
    ];
    let deprecated = ["shmem.h", "pshmem.h", "shmemx.h"]
        .map(|name| (format!("tree/include/mpp/{name}"), format!("#include \"../{name}\"\n")));
    files.into_iter().map(|(path, text)| (path.into(), text)).chain(deprecated).collect()
}
