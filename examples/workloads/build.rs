//! Compiles the kernels, if the build has a GPU runtime.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    oxshmem_build::Kernels::new("kernels").build();
}
