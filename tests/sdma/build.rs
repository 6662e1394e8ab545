//! Compiles the suite's kernels with copy engines, if the build has a GPU runtime.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    oxshmem_build::Kernels::new("../kernels").feature("sdma").name("conformance").build();
}
