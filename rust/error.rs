//! What can go wrong in the core.

/// The crate's one error type.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller's input, or a metric's output, cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The algorithm that was asked for cannot serve the metric or the rows.
    #[error("{0}")]
    Unsuitable(String),
    /// A saved structure does not fit its rows.
    #[error("the saved index is damaged: {0}")]
    Damaged(String),
    #[error("id {0} is unknown: it has been removed, or is outside the view")]
    RemovedId(u64),
    /// No live row has the key at this place among those that were given.
    #[error("key {0} is unknown")]
    UnknownKey(usize),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cannot allocate {} MB", .0.div_ceil(1 << 20))]
    Memory(usize),
    /// A query has fewer than `k` rows that it may return.
    #[error("query {query} has {found} rows to choose from, fewer than k={k}")]
    TooFew { query: usize, found: usize, k: usize },
    /// Results outgrew the budget of a [`crate::pool::Job::attempt`], which handles this.
    #[error("over budget")]
    OverBudget,
    /// Another thread of the same job failed; its error is the one reported.
    #[error("stopped")]
    Stopped,
    /// What a plugin raised on some rows, on its way back.
    #[error(transparent)]
    Plugin(Box<dyn std::error::Error + Send + Sync>),
    /// Any other error from the caller's own code, such as an interrupt.
    #[error(transparent)]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
}

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with the message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// Returns [`Error::Damaged`] with the message unless the condition holds.
macro_rules! intact {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Damaged(format!($($message)+)));
        }
    };
}
pub(crate) use intact;
