use std::ffi::CStr;
use std::ops::Range;
use std::os::raw::c_char;

use crate::sys;

/// What one argument must be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// In ug's languages, `arg0`, `arg1`, ...
    pub name: String,
    /// As in the notation: "f32", "bf16", "bool".
    pub dtype: String,
    /// With run-time sizes, the largest.
    pub shape: Vec<usize>,
    /// It is passed by value.
    pub scalar: bool,
    /// The kernel reads it.
    pub input: bool,
    /// The kernel writes it.
    pub output: bool,
    /// Some of this output's elements keep their values.
    pub partly_written: bool,
    /// It is declared `const`, and so gains from [`Function::bind`](crate::Function::bind).
    pub constant: bool,
}

/// One that is known only at run time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// As its `size` line has it.
    pub name: String,
    /// The values that a call may have.
    pub range: Range<usize>,
    /// The one that it was timed at.
    pub typical: usize,
    /// The position of the argument whose shape gives it.
    pub parameter: usize,
    /// The dimension of that shape.
    pub dimension: usize,
}

/// A function's signature, schedule and times.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Info {
    /// The kernel's.
    pub name: String,
    /// Shared by functions that compute the same from the same arguments.
    pub fingerprint: String,
    /// As text.
    pub schedule: String,
    /// In the order of the arguments.
    pub parameters: Vec<Parameter>,
    /// In the order of their declarations.
    pub sizes: Vec<Size>,
    /// With run-time sizes, the most.
    pub workspace_bytes: u64,
    /// It was tuned for buffers that start at multiples of this.
    pub alignment: u32,
    /// Buffers are flat, and may be longer than their shapes.
    pub open_ended: bool,
    /// It needs [`Function::launch_raw`](crate::Function::launch_raw).
    pub on_gpu: bool,
    /// It is a search's winner. Only then are the fields below set.
    pub tuned: bool,
    /// It came from the cache.
    pub cached: bool,
    /// The machine was busy while it was timed.
    pub noisy: bool,
    /// The hash of the kernel's canonical form.
    pub key: String,
    /// As the cache knows it.
    pub device: String,
    /// The winner's median.
    pub time_us: f64,
    /// The default schedule's.
    pub default_time_us: f64,
}

impl Info {
    /// # Safety
    /// `info` is the library's, and its function is alive.
    pub(crate) unsafe fn from_c(info: &sys::Info) -> Self {
        // SAFETY: the library's pointers lead to as many items as it says, and its text ends in 0.
        unsafe {
            let text = |text: *const c_char| CStr::from_ptr(text).to_string_lossy().into_owned();
            let parameter = |p: &sys::Parameter| Parameter {
                name: text(p.name),
                dtype: text(p.dtype),
                shape: (0..p.rank).map(|dim| *p.shape.add(dim) as usize).collect(),
                scalar: p.scalar,
                input: p.input,
                output: p.output,
                partly_written: p.partly_written,
                constant: p.constant,
            };
            let size = |s: &sys::Size| Size {
                name: text(s.name),
                range: s.begin as usize..s.end as usize,
                typical: s.typical as usize,
                parameter: s.parameter,
                dimension: s.dimension,
            };
            Info {
                name: text(info.name),
                fingerprint: text(info.fingerprint),
                schedule: text(info.schedule),
                parameters: (0..info.parameter_count)
                    .map(|i| parameter(&**info.parameters.add(i)))
                    .collect(),
                sizes: (0..info.size_count).map(|i| size(&**info.sizes.add(i))).collect(),
                workspace_bytes: info.workspace_bytes,
                alignment: info.alignment,
                open_ended: info.open_ended,
                on_gpu: info.on_gpu,
                tuned: info.tuned,
                cached: info.cached,
                noisy: info.noisy,
                key: text(info.key),
                device: text(info.device),
                time_us: info.time_us,
                default_time_us: info.default_time_us,
            }
        }
    }
}
