//! Tells the build script that compiles this crate for GPUs where it is, also in a registry.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it");
    println!("cargo::metadata=folder={folder}");
}
