use std::ffi::{CStr, CString};
use std::fmt;

use crate::sys;

/// Whose fault a failure is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The kernel, an option, an argument or a saved file was refused.
    BadInput,
    /// Anything else, such as no compiler, or code for another device.
    Failed,
}

/// A failure, whose text names its cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What this crate's calls give.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whose fault it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

pub(crate) fn refuse<T>(message: String) -> Result<T> {
    Err(Error { kind: ErrorKind::BadInput, message })
}

/// It must be this thread's latest status.
pub(crate) fn check(status: sys::Status) -> Result<()> {
    if status == sys::OK {
        return Ok(());
    }
    // SAFETY: the text is never null, and belongs to this thread.
    let message = unsafe { CStr::from_ptr(sys::ug_tune_error()) }.to_string_lossy().into_owned();
    let kind = if status == sys::BAD_INPUT { ErrorKind::BadInput } else { ErrorKind::Failed };
    Err(Error { kind, message })
}

pub(crate) fn c_text(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref())
        .or_else(|_| refuse(format!("{:?} has a 0 in it", String::from_utf8_lossy(text.as_ref()))))
}
