//! Compiles the benchmark's kernels, if the build has a GPU runtime.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "cuda")]
    {
        let folder = std::env::var("DEP_OXSHMEM_BENCH_KERNELS_FOLDER").expect("that crate sets it");
        let kernels = oxshmem_build::Kernels::new(folder).name("bench");
        let kernels = if cfg!(feature = "sdma") { kernels.feature("sdma") } else { kernels };
        kernels.build();
        if cfg!(feature = "ro") {
            let kernels = kernels.name("far_bench").feature("ro");
            if cfg!(feature = "gda") { kernels.feature("gda") } else { kernels }.build();
        }
    }
}
