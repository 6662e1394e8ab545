//! Turns `features.toml` into the table that `oxshmem::features` shows, and compiles the
//! library's kernels if the build has a GPU runtime.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::{env, fs};

#[derive(serde::Deserialize)]
struct Row {
    define: Option<String>,
    default: bool,
    needs: Vec<String>,
    help: String,
}

#[cfg(any(feature = "cuda", feature = "hip"))]
fn compile_library() {
    let folder = env::var("DEP_OXSHMEM_LIBRARY_FOLDER").expect("that crate sets it");
    let mut kernels = oxshmem_build::Kernels::new(folder).name("library");
    if cfg!(feature = "cuda") {
        kernels = kernels.target("sm_90");
    }
    if cfg!(feature = "hip") {
        kernels = kernels.target("gfx90a,gfx942,gfx950,gfx1100,gfx1201");
    }
    if cfg!(feature = "hdp-flush") {
        kernels = kernels.feature("hdp-flush");
    }
    if cfg!(feature = "sdma") {
        kernels = kernels.feature("sdma");
    }
    kernels.build();
    if cfg!(feature = "ro") {
        kernels
            .feature(if cfg!(feature = "gda") { "gda" } else { "ro" })
            .name("far_library")
            .build();
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=features.toml");
    #[cfg(any(feature = "cuda", feature = "hip"))]
    compile_library();
    let rows: BTreeMap<String, Row> = toml::from_str(&fs::read_to_string("features.toml")?)?;
    let built = env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let entries = rows.iter().map(|(name, Row { define, default, needs, help })| {
        let is_on = built.split(',').any(|feature| feature == name);
        format!(
            "Feature {{ name: {name:?}, define: {define:?}, is_default: {default}, needs: &{needs:?}, \
             help: {help:?}, is_on: {is_on} }},"
        )
    });
    let table = format!("&[{}]", entries.collect::<String>());
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("features.rs"), table)?)
}
