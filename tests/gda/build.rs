//! Compiles the test kernels, if the build has a GPU runtime.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    oxshmem_build::Kernels::new("../kernels").feature("gda").name("conformance_gda").build();
    #[cfg(feature = "cuda")]
    oxshmem_build::Kernels::new("../gda-kernels").name("lanes").build();
}
