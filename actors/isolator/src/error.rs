//! What an isolator could not do, or would not.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{action}: {cause}")]
pub struct IsolatorError {
    pub action: String,
    pub cause: io::Error,
}

impl From<IsolatorError> for io::Error {
    fn from(error: IsolatorError) -> Self {
        Self::other(error)
    }
}

/// For `map_err`: says what could not be done.
pub fn cannot<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> IsolatorError {
    move |cause| IsolatorError { action: format!("cannot {action}"), cause: cause.into() }
}

/// For `map_err`: says what could not be done to a file.
pub fn at_path<E: Into<io::Error>>(verb: &str, path: &Path) -> impl FnOnce(E) -> IsolatorError {
    move |cause| IsolatorError { action: format!("cannot {verb} {}", path.display()), cause: cause.into() }
}

/// Says what is wrong with something that a task or an operator asked for.
pub fn refusal(what: impl Display, why: impl Display) -> IsolatorError {
    IsolatorError { action: what.to_string(), cause: io::Error::new(ErrorKind::InvalidInput, why.to_string()) }
}

/// Takes something that is not there for its default: nothing to read, or nothing left to remove.
pub fn unless_absent<T: Default>(result: Result<T, IsolatorError>) -> Result<T, IsolatorError> {
    // A container may bear the name of one of the kernel's files, where its cgroup could then never be made.
    let is_absent = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
    result.or_else(|error| if is_absent(error.cause.kind()) { Ok(T::default()) } else { Err(error) })
}
