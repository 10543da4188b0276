use std::os::raw::{c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, slice};

use crate::argument::signed;
use crate::error::{c_text, check, refuse};
use crate::{sys, Argument, Bound, Info, Parameter, Result};

/// Where [`Function::launch_raw`] runs.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LaunchOptions {
    /// A `cudaStream_t` or `CUstream`.
    pub stream: *mut c_void,
    /// Its ordinal, or -1 for the thread's current one.
    pub gpu: c_int,
    /// Scratch memory, aligned to 256 bytes. If there is too little, the function brings its own.
    pub workspace: *mut c_void,
    /// How much there is.
    pub workspace_bytes: u64,
}

impl Default for LaunchOptions {
    fn default() -> Self {
        Self { stream: ptr::null_mut(), gpu: -1, workspace: ptr::null_mut(), workspace_bytes: 0 }
    }
}

#[derive(Debug)]
struct Handle(*mut sys::Function);

// SAFETY: the library lets any number of threads use a function at once.
unsafe impl Send for Handle {}
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: it is ours alone.
        unsafe { sys::ug_tune_function_free(self.0) }
    }
}

impl Handle {
    fn describe(&self) -> Result<Info> {
        let mut info = ptr::null();
        // SAFETY: the function is alive, and so is what it describes.
        unsafe { check(sys::ug_tune_describe(self.0, &mut info)).map(|()| Info::from_c(&*info)) }
    }
}

/// A loaded kernel. Clones share it, and any number of threads may launch it at once.
#[derive(Clone, Debug)]
pub struct Function {
    handle: Arc<Handle>,
    /// Only for its parameters and sizes, which never change.
    signature: Arc<Info>,
}

// SAFETY, for each call below: the handle is alive, and each pointer leads to as much as is said.
impl Function {
    /// What [`save`](Self::save) wrote. This needs no daemon or compiler, and fails if this machine
    /// cannot run the code.
    ///
    /// # Safety
    /// The file holds native code. Its checksum finds damage, but not who wrote it.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = c_text(path.as_ref().as_os_str().as_bytes())?;
        unsafe { Self::made_by(|made| sys::ug_tune_load(path.as_ptr(), made)) }
    }

    /// The same, from that file's bytes, as `include_bytes!` gives them.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    pub unsafe fn from_bytes(bytes: &[u8]) -> Result<Self> {
        unsafe { Self::made_by(|made| sys::ug_tune_deserialize(bytes.as_ptr(), bytes.len(), made)) }
    }

    /// Writes one file, with the code of every layout built so far.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_text(path.as_ref().as_os_str().as_bytes())?;
        check(unsafe { sys::ug_tune_save(self.handle.0, path.as_ptr()) })
    }

    /// That file's bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let (mut data, mut length) = (ptr::null_mut(), 0);
        unsafe {
            check(sys::ug_tune_serialize(self.handle.0, &mut data, &mut length))?;
            let bytes = slice::from_raw_parts(data, length).to_vec();
            sys::free(data.cast());
            Ok(bytes)
        }
    }

    /// Of the code that a launch would run now.
    pub fn info(&self) -> Result<Info> {
        self.handle.describe()
    }

    /// True once [`Request::start`](crate::Request::start)'s search is over.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        match unsafe { sys::ug_tune_wait(self.handle.0, timeout.as_secs_f64()) } {
            sys::PENDING => Ok(false),
            status => check(status).map(|()| true),
        }
    }

    /// A parameter's shape, given a value for each run-time size.
    pub fn shape_at(&self, parameter: usize, sizes: &[usize]) -> Result<Vec<usize>> {
        let sizes: Vec<i64> = sizes.iter().copied().map(signed).collect();
        Ok(self.needed(parameter, &sizes)?.into_iter().map(|length| length as usize).collect())
    }

    /// The scratch memory that a launch needs, given a value for each run-time size.
    pub fn workspace_bytes_at(&self, sizes: &[usize]) -> Result<u64> {
        let sizes: Vec<i64> = sizes.iter().copied().map(signed).collect();
        let mut bytes = 0;
        check(unsafe {
            sys::ug_tune_workspace_bytes_at(self.handle.0, sizes.as_ptr(), sizes.len(), &mut bytes)
        })?;
        Ok(bytes)
    }

    /// Runs it on the CPU, with one argument for each parameter. Nothing runs unless each has the
    /// right type and length.
    pub fn launch<'a>(&self, arguments: impl IntoIterator<Item = Argument<'a>>) -> Result<()> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        self.require_slices_will_do(&arguments)?;
        // Each buffer is a slice that is borrowed until the kernel has ended.
        unsafe { self.launch_raw(arguments, &LaunchOptions::default()) }
    }

    /// The same with the same checks, on any device. On a GPU, it only queues the work.
    ///
    /// # Safety
    /// The buffers, the stream and the workspace must be the device's, and as long as is said.
    /// Until the work ends, nothing else may write any of them, or read an output.
    pub unsafe fn launch_raw<'a>(
        &self,
        arguments: impl IntoIterator<Item = Argument<'a>>,
        options: &LaunchOptions,
    ) -> Result<()> {
        let arguments: Vec<_> = arguments.into_iter().collect();
        let Info { name, parameters, open_ended, .. } = &*self.signature;
        if arguments.len() != parameters.len() {
            return refuse(format!(
                "`{name}` takes {} arguments, and was given {}",
                parameters.len(),
                arguments.len()
            ));
        }
        let sizes = self.sizes_of(&arguments)?;
        let shapes =
            (0..parameters.len()).map(|i| self.needed(i, &sizes)).collect::<Result<Vec<_>>>()?;
        let checked = (arguments.iter().zip(parameters).zip(&shapes))
            .map(|((argument, parameter), shape)| argument.checked(parameter, shape, *open_ended))
            .collect::<Result<Vec<_>>>()?;
        check(unsafe {
            sys::ug_tune_launch(self.handle.0, checked.as_ptr(), checked.len(), options)
        })
    }

    /// The function of the parameters that are not named, which borrows these inputs. Once every
    /// `const` parameter is bound, the first launch packs those, and no later one does.
    pub fn bind<'a, 'n>(
        &self,
        named: impl IntoIterator<Item = (&'n str, Argument<'a>)>,
    ) -> Result<Bound<'a>> {
        let named: Vec<_> = named.into_iter().collect();
        for (name, argument) in &named {
            // Two threads could launch it at once.
            if self.parameter(name)?.output {
                return refuse(format!("`{name}` is written to, so each launch must be given it"));
            }
            self.require_slices_will_do(slice::from_ref(argument))?;
        }
        // The result borrows the slices, and does not hand out its function.
        unsafe { self.bind_raw(named) }.map(Bound::new)
    }

    /// The same for any parameter, on any device.
    ///
    /// # Safety
    /// The buffers must outlive the result and its clones, and a `const` one must not change. For
    /// them, each launch must keep to what [`launch_raw`](Self::launch_raw) asks.
    pub unsafe fn bind_raw<'a, 'n>(
        &self,
        named: impl IntoIterator<Item = (&'n str, Argument<'a>)>,
    ) -> Result<Self> {
        let named: Vec<_> = named.into_iter().collect();
        let open_ended = self.signature.open_ended;
        let (mut names, mut shapes, mut checked) = (vec![], vec![], vec![]);
        for (name, argument) in &named {
            let parameter = self.parameter(name)?;
            // The library compares this shape with the parameter's, and `checked` with the memory.
            let rank = parameter.shape.len();
            let given = |dim| if open_ended { None } else { argument.length(rank, dim) };
            let length = |dim| given(dim).unwrap_or_else(|| signed(parameter.shape[dim]));
            shapes.push((0..rank).map(length).collect::<Vec<_>>());
            checked.push(argument.checked(parameter, &shapes[names.len()], open_ended)?);
            names.push(c_text(name)?);
        }
        let texts: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        unsafe {
            Self::made_by(|made| {
                sys::ug_tune_bind(
                    self.handle.0,
                    texts.as_ptr(),
                    checked.as_ptr(),
                    texts.len(),
                    made,
                )
            })
        }
    }

    /// # Safety
    /// If `make` is OK, it leaves a new function where it is told.
    pub(crate) unsafe fn made_by(
        make: impl FnOnce(*mut *mut sys::Function) -> sys::Status,
    ) -> Result<Self> {
        let mut made = ptr::null_mut();
        check(make(&mut made))?;
        unsafe { Self::owning(made) }
    }

    /// # Safety
    /// It is the library's, and nothing else frees it.
    pub(crate) unsafe fn owning(function: *mut sys::Function) -> Result<Self> {
        let handle = Arc::new(Handle(function));
        Ok(Self { signature: Arc::new(handle.describe()?), handle })
    }

    fn parameter(&self, name: &str) -> Result<&Parameter> {
        match self.signature.parameters.iter().find(|parameter| parameter.name == name) {
            Some(parameter) => Ok(parameter),
            None => refuse(format!("`{}` has no parameter `{name}`", self.signature.name)),
        }
    }

    fn require_slices_will_do(&self, arguments: &[Argument]) -> Result<()> {
        let name = &self.signature.name;
        if self.signature.on_gpu {
            return refuse(format!(
                "`{name}` runs on a GPU: use `launch_raw`, or the device \"cpu\""
            ));
        }
        if arguments.iter().any(Argument::is_raw) {
            return refuse(format!("`{name}` was given an address, which needs `launch_raw`"));
        }
        Ok(())
    }

    fn sizes_of(&self, arguments: &[Argument]) -> Result<Vec<i64>> {
        let value = |size: &crate::Size| {
            let parameter = &self.signature.parameters[size.parameter];
            let rank = parameter.shape.len();
            match arguments[size.parameter].length(rank, size.dimension) {
                Some(length) => Ok(length),
                None => refuse(format!(
                    "`{}` needs a shape of {rank} dimensions, which gives the size `{}`",
                    parameter.name, size.name
                )),
            }
        };
        self.signature.sizes.iter().map(value).collect()
    }

    fn needed(&self, parameter: usize, sizes: &[i64]) -> Result<Vec<i64>> {
        let rank = self.signature.parameters.get(parameter).map_or(0, |known| known.shape.len());
        let mut shape = vec![0; rank];
        check(unsafe {
            sys::ug_tune_shape_at(
                self.handle.0,
                parameter,
                sizes.as_ptr(),
                sizes.len(),
                shape.as_mut_ptr(),
            )
        })?;
        Ok(shape)
    }
}
