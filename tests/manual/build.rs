//! Makes each page of the manual the documentation of a module, so that its Rust blocks are tests.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let root = Path::new("../..").canonicalize()?;
    println!("cargo::rerun-if-changed={}", root.join("docs").display());
    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    let modules = pages.iter().filter_map(|page| {
        let name = page.file_name()?.to_str()?.strip_suffix(".md")?.replace('-', "_");
        Some(format!("#[doc = include_str!({page:?})] mod {} {{}}\n", name.to_lowercase()))
    });
    let out_dir = env::var("OUT_DIR").map_err(io::Error::other)?;
    fs::write(Path::new(&out_dir).join("pages.rs"), modules.collect::<String>())
}
