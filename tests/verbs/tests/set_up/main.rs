//! GDA's real set-up code, on the stand-ins of this package and the real `libmlx5.so.1`.

mod choice;
mod failures;
#[cfg(feature = "hip")]
mod gpu;
mod machine;
#[path = "../../src/panel.rs"]
mod panel;
mod working;
