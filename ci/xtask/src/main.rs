//! Project tasks.

mod compare;
mod device_check;
mod device_check_amd;
mod device_check_doorbells;
mod device_check_ptx;
mod features;
mod install;
mod library;
mod matrix;
mod mixes;
mod project;
mod rocshmem;
#[cfg(test)]
mod structure;

use clap::Parser;

/// Project tasks
#[derive(Parser)]
enum Task {
    Compare(compare::Compare),
    DeviceCheck(device_check::Arguments),
    Install(install::Install),
    Dist(install::Dist),
    Matrix(matrix::Matrix),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Compare(compare) => compare.run(),
        Task::DeviceCheck(arguments) => device_check::run(arguments),
        Task::Install(install) => install.run(),
        Task::Dist(dist) => dist.run(),
        Task::Matrix(matrix) => matrix.run(),
    }
}
