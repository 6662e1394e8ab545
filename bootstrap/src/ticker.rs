//! A thread that looks after something several times a second.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{mem, process};

use crate::{Error, cannot, net};

const PERIOD: Duration = Duration::from_millis(100);

/// Calls a function every 0.1 s until it is dropped, on a thread that takes no signals.
pub struct Ticker {
    running: Option<(Sender<()>, JoinHandle<()>)>,
    process: u32,
}

impl Ticker {
    /// Starts a thread called `name`.
    pub fn start(name: &str, mut tick: impl FnMut() + Send + 'static) -> Result<Self, Error> {
        let (stop, stopped) = mpsc::channel();
        let thread = net::spawn_named(name, move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        let thread = thread.map_err(cannot("start a thread"))?;
        Ok(Self { running: Some((stop, thread)), process: process::id() })
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.process == process::id() => {
                drop(stop);
                _ = thread.join();
            }
            // A forked child does not have the thread.
            absent => mem::forget(absent),
        }
    }
}
