//! Compiles the benchmark's kernels, if the build has a GPU runtime.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    oxshmem_build::Kernels::new(
        std::env::var("DEP_OXSHMEM_BENCH_KERNELS_FOLDER").expect("that crate sets it"),
    )
    .name("bench")
    .build();
}
