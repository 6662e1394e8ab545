//! What a NIC says of a request that failed.

use core::fmt;

macro_rules! statuses {
    ($($name:ident = $code:literal, $text:literal;)*) => {
        /// The status of an error completion, numbered as in `ibv_wc_status`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum NicStatus {
            $(#[doc = $text] $name = $code,)*
        }

        impl NicStatus {
            pub(crate) fn decode(code: u8) -> Self {
                match code {
                    $($code => Self::$name,)*
                    _ => Self::General,
                }
            }
        }

        impl fmt::Display for NicStatus {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let text = match self {
                    $(Self::$name => $text,)*
                };
                write!(f, "{text} (verbs status {})", *self as u8)
            }
        }
    };
}

statuses! {
    LocalLength = 1, "local length error";
    LocalOperation = 2, "local queue pair operation error";
    LocalProtection = 4, "local protection error";
    Flushed = 5, "flushed, since the queue pair is in error";
    Bind = 6, "memory management error";
    BadResponse = 7, "bad response";
    LocalAccess = 8, "local access error";
    RemoteInvalidRequest = 9, "remote invalid request";
    RemoteAccess = 10, "remote access error";
    RemoteOperation = 11, "remote operation error";
    RetriesExceeded = 12, "transport retries exceeded, so the peer is gone or cannot be reached";
    ReceiverNotReady = 13, "receiver-not-ready retries exceeded";
    RemoteAbort = 16, "remote abort";
    General = 21, "general error";
}
