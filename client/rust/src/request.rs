use std::fmt::Display;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{mem, ptr};

use crate::argument::signed;
use crate::error::{c_text, check};
use crate::{sys, Element, Function, Result};

/// What [`Request::compile`] builds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The one that a search starts from.
    Default,
    /// The cache's, or the default where it has none.
    Best,
}

#[derive(Debug)]
struct Handle(*mut sys::Request);

// SAFETY: only `Request`'s setters change it, and they own it.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is ours alone.
        unsafe { sys::ug_tune_request_free(self.0) }
    }
}

/// A kernel, with its options. The first bad one is reported by the call that uses the request.
#[derive(Debug)]
#[must_use]
pub struct Request(Result<Handle>);

// SAFETY, for each call below: the handle is alive, and the library copies what it is given.
impl Request {
    /// From text in the notation.
    pub fn notation(text: &str) -> Self {
        Self::new(sys::Form::Notation, text.as_bytes())
    }

    /// From a `.ug`, `.json`, `.pb` or `.pb.json` file.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self::new(sys::Form::File, path.as_ref().as_os_str().as_bytes())
    }

    /// From a serialized `ugtune.v1.Kernel`, which can hold any of ug's three languages.
    pub fn protobuf(bytes: &[u8]) -> Self {
        Self::new(sys::Form::Protobuf, bytes)
    }

    /// From ug's SSA as serde_json prints it, and the shape that ug would have launched it with.
    pub fn ssa_json(text: &str, grid: u32, block: u32) -> Self {
        Self::new(sys::Form::SsaJson, text.as_bytes()).option("grid", grid).option("block", block)
    }

    /// Any option of `ug_tune_request_set`, such as `("tf32", true)` or `("server", address)`.
    pub fn option(self, name: &str, value: impl Display) -> Self {
        self.changed(|request| {
            let (name, value) = (c_text(name)?, c_text(value.to_string())?);
            check(unsafe { sys::ug_tune_request_set(request, name.as_ptr(), value.as_ptr()) })
        })
    }

    /// Chooses among several kernels, or names an SSA.
    pub fn kernel(self, name: &str) -> Self {
        self.option("kernel", name)
    }

    /// "auto", "cpu" or "cuda:N".
    pub fn device(self, device: &str) -> Self {
        self.option("device", device)
    }

    /// How long a search may take. By default, 20 seconds.
    pub fn budget(self, budget: Duration) -> Self {
        self.option("budget", budget.as_secs_f64())
    }

    /// The most candidates to measure.
    pub fn trials(self, trials: u32) -> Self {
        self.option("trials", trials)
    }

    /// Overrides a `size` line.
    pub fn size(self, name: &str, value: usize) -> Self {
        self.changed(|request| {
            let name = c_text(name)?;
            check(unsafe { sys::ug_tune_request_set_size(request, name.as_ptr(), signed(value)) })
        })
    }

    /// Makes a size a run-time one.
    pub fn range(self, name: &str, range: Range<usize>) -> Self {
        self.changed(|request| {
            let (name, begin, end) = (c_text(name)?, signed(range.start), signed(range.end));
            check(unsafe { sys::ug_tune_request_set_range(request, name.as_ptr(), begin, end) })
        })
    }

    /// A layout to tune for, in elements, as in `("x", "1, T")`.
    pub fn strides(self, buffer: &str, strides: &str) -> Self {
        self.changed(|request| {
            let (buffer, strides) = (c_text(buffer)?, c_text(strides)?);
            check(unsafe {
                sys::ug_tune_request_set_strides(request, buffer.as_ptr(), strides.as_ptr())
            })
        })
    }

    /// Sets a `type` or `const` line, as in `("W", "bf16")`.
    pub fn define(self, name: &str, value: &str) -> Self {
        self.changed(|request| {
            let (name, value) = (c_text(name)?, c_text(value)?);
            check(unsafe { sys::ug_tune_request_define(request, name.as_ptr(), value.as_ptr()) })
        })
    }

    /// A real value of an input, to time on.
    pub fn sample<T: Element>(self, input: &str, data: &[T], shape: &[usize]) -> Self {
        self.changed(|request| {
            let (input, dtype) = (c_text(input)?, c_text(T::DTYPE)?);
            let shape: Vec<i64> = shape.iter().copied().map(signed).collect();
            check(unsafe {
                sys::ug_tune_request_set_sample(
                    request,
                    input.as_ptr(),
                    dtype.as_ptr(),
                    shape.as_ptr(),
                    shape.len(),
                    data.as_ptr().cast(),
                    mem::size_of_val(data),
                )
            })
        })
    }

    /// Searches, or answers from the cache. With no server set, a local daemon is started.
    pub fn tune(&self) -> Result<Function> {
        let request = self.handle()?;
        unsafe { Function::made_by(|made| sys::ug_tune_tune(request, made)) }
    }

    /// The cache's winner, if it has one. This never searches.
    pub fn lookup(&self) -> Result<Option<Function>> {
        let request = self.handle()?;
        let mut made = ptr::null_mut();
        match unsafe { sys::ug_tune_lookup(request, &mut made) } {
            sys::MISSING => Ok(None),
            status => check(status).and_then(|()| unsafe { Function::owning(made) }).map(Some),
        }
    }

    /// Builds it with no search.
    pub fn compile(&self, schedule: Schedule) -> Result<Function> {
        let (request, best) = (self.handle()?, schedule == Schedule::Best);
        unsafe { Function::made_by(|made| sys::ug_tune_compile(request, best, made)) }
    }

    /// The function runs the default schedule until a search in the background ends.
    pub fn start(&self) -> Result<Function> {
        let request = self.handle()?;
        unsafe { Function::made_by(|made| sys::ug_tune_start(request, made)) }
    }

    fn new(form: sys::Form, source: &[u8]) -> Self {
        let mut made = ptr::null_mut();
        let status =
            unsafe { sys::ug_tune_request_new(form, source.as_ptr(), source.len(), &mut made) };
        Self(check(status).map(|()| Handle(made)))
    }

    fn changed(self, change: impl FnOnce(*mut sys::Request) -> Result<()>) -> Self {
        Self(self.0.and_then(|handle| change(handle.0).map(|()| handle)))
    }

    fn handle(&self) -> Result<*const sys::Request> {
        self.0.as_ref().map(|handle| handle.0 as *const _).map_err(Clone::clone)
    }
}
