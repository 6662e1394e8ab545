//! One test program, so that one tree is installed.

mod endings;
mod faults;
mod manual;
mod mpirun;
mod programs;
mod tree;
