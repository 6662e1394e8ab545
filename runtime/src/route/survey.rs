//! Which backends this machine can use, as far as one process can tell.

use crate::Settings;
use crate::settings::{BACKEND, Backend, DISABLE_MIXED_IPC};

/// What `backend` would use here under `settings`, or what it lacks.
pub fn examine(backend: Backend, settings: &Settings) -> Result<String, String> {
    _ = settings;
    match backend {
        Backend::Ipc => Ok(super::ALL_MAPPED.1.into()),
        Backend::Gda => cfg_select! {
            feature = "gda" => super::gda::examine(settings),
            _ => Err("this build lacks it; add the Cargo feature `gda-mlx5`, `gda-bnxt` or `gda-ionic`".into()),
        },
        Backend::Ro => cfg_select! {
            feature = "ro" => super::ro::examine(settings),
            _ => Err("this build lacks it; add the Cargo feature `ro-ofi`".into()),
        },
    }
}

/// Each backend in the order in which a job tries them, with what it would use or why it is passed
/// over. IPC serves the PEs of a node, and the first of the others that works serves the rest.
pub fn survey(settings: &Settings) -> Vec<(Backend, Result<String, String>)> {
    let only_network =
        settings.disable_mixed_ipc == Some(true) && settings.backend != Some(Backend::Ipc);
    let mut chosen = None;
    let mut consider = |backend| match (backend, settings.backend, chosen) {
        (Backend::Ipc, ..) if only_network => Err(format!("{DISABLE_MIXED_IPC} is on")),
        (Backend::Ipc, ..) => examine(backend, settings),
        (_, Some(forced), _) if forced != backend => Err(format!("{BACKEND} is {forced}")),
        (.., Some(earlier)) => Err(format!("{earlier} comes first")),
        _ => examine(backend, settings).inspect(|_| chosen = Some(backend)),
    };
    [Backend::Ipc, Backend::Gda, Backend::Ro].map(|backend| (backend, consider(backend))).into()
}
